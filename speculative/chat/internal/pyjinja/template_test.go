package pyjinja

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// expected is written by internal/testkit/oracle/jinja_fixtures.py.
type expected struct {
	Moment    time.Time
	Variables map[string]json.RawMessage
	// These map a source to its text, which is nil where jinja2 fails.
	Snippets, Programs map[string]*string
	// Published has a digest for each template, of what it makes of all the chats.
	Chats     []map[string]json.RawMessage
	Published map[string]string
}

func readExpected(t testing.TB) (want expected) {
	data, err := os.ReadFile("testdata/expected.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &want))
	return want
}

func unmarked(text string) string { return text }

func (want expected) render(ctx context.Context, source string, variables map[string]json.RawMessage) (string, error) {
	template, err := Compile(source, unmarked)
	if err != nil {
		return "", err
	}
	return want.run(ctx, template, variables)
}

func (want expected) run(ctx context.Context, template *Template, variables map[string]json.RawMessage) (string, error) {
	template.now = func() time.Time { return want.Moment }
	given := map[string]any{}
	for name, v := range variables {
		given[name] = v
	}
	return template.Render(ctx, given)
}

// compare returns how many of the sources are refused, though jinja2 renders them.
func (want expected) compare(t *testing.T, texts map[string]*string) (refused int) {
	require.NotEmpty(t, texts)
	for source, wanted := range texts {
		switch text, err := want.render(t.Context(), source, want.Variables); {
		case wanted == nil:
			assert.Error(t, err, source)
		case errors.Is(err, errors.ErrUnsupported):
			t.Log(source, err)
			refused++
		case assert.NoError(t, err, source):
			assert.Equal(t, *wanted, text, source)
		}
	}
	return refused
}

func TestSnippetsMatchJinja2(t *testing.T) {
	want := readExpected(t)
	assert.Zero(t, want.compare(t, want.Snippets))
}

func TestRandomProgramsMatchJinja2OrAreRefused(t *testing.T) {
	want := readExpected(t)
	assert.Less(t, want.compare(t, want.Programs), len(want.Programs)/100)
}

func TestTheMakersTemplatesMatchJinja2(t *testing.T) {
	dir, want := os.Getenv("EAGLET_TEST_TEMPLATES"), readExpected(t)
	if dir == "" {
		t.Skip("set EAGLET_TEST_TEMPLATES to the folder trl/chat_templates of trl 1.21.0")
	}
	require.NotEmpty(t, want.Published)
	for name, digest := range want.Published {
		source, err := os.ReadFile(filepath.Join(dir, name+".jinja"))
		require.NoError(t, err)
		template, err := Compile(string(source), unmarked)
		require.NoError(t, err, name)
		hash := sha256.New()
		for _, chat := range want.Chats {
			if text, err := want.run(t.Context(), template, chat); err == nil {
				hash.Write([]byte(text + "\x00"))
			} else {
				hash.Write([]byte("!"))
			}
		}
		assert.Equal(t, digest, hex.EncodeToString(hash.Sum(nil)[:8]), name)
	}
}

func TestStrftimeNowReadsTheClock(t *testing.T) {
	before := time.Now().Format(time.DateOnly)
	template, err := Compile("{{ strftime_now('%Y-%m-%d') }}", unmarked)
	require.NoError(t, err)
	text, err := template.Render(t.Context(), nil)
	require.NoError(t, err)
	assert.Contains(t, []string{before, time.Now().Format(time.DateOnly)}, text)
}

func TestOnlyTheTemplatesOwnTextIsMarked(t *testing.T) {
	for source, want := range map[string]string{
		"a{{ 'b' + given ~ 'c' }}{{ own }}":                                    "«ab»x,y«cO»",
		"{{ given == 'x,y' }}{{ 'abc'|length }}{{ own in 'xO' }}":              "True3True",
		"{{ given.split(',')|join('-') }}{{ given.partition(',')[1] }}":        "x«-»y,",
		"{{ given.replace('x', 'ab')[1:] }}{{ given|replace('z', 'a') }}":      "«b»,yx,y",
		"{{ (' ß' + given + 'ŉ ')|trim|upper }}":                               "«SS»X,Y«ʼN»",
		"{{ ('İ' + given + 'b')|lower }}{{ ('a' + given).title() }}":           "«i̇»x,y«bA»x,Y",
		"{{ {'a': 'b\"' + given}|tojson }}":                                    `{"«a»": "«b\"»x,y"}`,
		"{{ ['a' + given] }}{{ ('a' + given)[::-1] }}":                         "['ax,y']y,x«a»",
		"{{ '<{}>'.format(given) }}{{ '%s.' % given }}":                        "«<»x,y«>»x,y«.»",
		"{% macro f(a) %}a{{ a }}{% endmacro %}{{ f(given) * 2 }}":             "«a»x,y«a»x,y",
		"{{ dict(**{given: 1})|first }}":                                       "x,y",
		"{% macro f() %}{{ kwargs|first }}{% endmacro %}{{ f(**{given: 1}) }}": "x,y",
		"{% for key in {given: 1, 'x,y': 2} %}{{ key }}{% endfor %}":           "x,y",
	} {
		template, err := Compile(source, func(text string) string { return "«" + text + "»" })
		require.NoError(t, err, source)
		text, err := template.Render(t.Context(), map[string]any{"given": "x,y", "own": Literal("O")})
		assert.NoError(t, err, source)
		assert.Equal(t, want, text, source)
	}
}

func TestFaultyTemplatesGiveErrors(t *testing.T) {
	for source, want := range map[string]string{
		"a\n{{ b\n\n":                                     "in line 2, a tag is not closed",
		"{{ 'a }}":                                        "not closed",
		"{# a":                                            "not closed",
		"a\n\n{{ 1 1 }}":                                  `in line 3, the Jinja has "1" in the place of }}`,
		"{% if 1 %}\n\n{{ a.b }}":                         "the Jinja ends in the place of endif",
		"{% if 1 %}\n{{ a.b }}{% endif %}":                "in line 2, a is undefined",
		"{% raw %}a{% endraw %}":                          "raw",
		"{{ raise_exception('no') }}":                     "no",
		"{{ strftime_now('%Q') }}":                        "%Q",
		"{{ missing | tojson }}":                          "no JSON form",
		"{{ 'a' | wordwrap }}":                            "the filter wordwrap is not supported",
		"{{ [].append(1) }}":                              "changing a value by the method append",
		"{{ (',' * 2**20).split(',')[0] }}":               "more than 1048576 pieces",
		"{{ 'ab' * 2**62 }}":                              "too long",
		"{{ [[0] * 9999] * 9999 }}":                       "too long",
		"{{ " + strings.Repeat("(", 1<<12) + " }}":        "nested too deeply",
		"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "macros nest",
		"{% set n = namespace() %}{% for i in range(2000) %}{% set n.a = [n.a] %}{% endfor %}{{ n.a }}": "nested too deeply",
		"{% set n = namespace() %}{% set n.a = [n]|map(attribute='a')|map('first') %}{{ n.a|list }}":    "reads itself",
	} {
		_, err := expected{}.render(t.Context(), source, nil)
		assert.ErrorContains(t, err, want, source)
	}
}

func TestWorkThatOutgrowsTheConversationIsCounted(t *testing.T) {
	for _, body := range []string{
		"{% for b in items %}{% endfor %}", "{{ items | select('none') | list }}", "{{ 1 in items }}", "{{ 1 is in items }}",
		"{% set n.list = n.list + [a] %}", "{% set n.text = n.text ~ 'a' * 99 %}",
	} {
		template, err := Compile("{% set n = namespace(list=[], text='') %}{% for a in items %}"+body+"{% endfor %}", unmarked)
		require.NoError(t, err)
		for items, fits := range map[int]bool{50: true, 500: false} {
			r := &run{ctx: t.Context(), room: MaxPrintedBytes, steps: maxSteps - 5000}
			r.variables = map[string]value{"items": slices.Repeat(list{0}, items)}
			err := func() (err error) {
				defer catch(&err, &r.line)
				template.body.run(&scope{run: r}, new(builder))
				return nil
			}()
			assert.Equal(t, fits, err == nil, body)
			assert.Equal(t, !fits, errors.Is(err, ErrTooLong), body)
		}
	}
}

func FuzzTemplatesNeverPanic(f *testing.F) {
	want := readExpected(f)
	for source := range want.Snippets {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		_, _ = want.render(ctx, source, want.Variables)
	})
}
