package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/contract"
)

// helps returns what each program prints for -h.
func helps(t *testing.T) map[string]string {
	require.NoError(t, build())
	built, err := os.ReadDir(programs)
	require.NoError(t, err)
	texts := map[string]string{}
	for _, file := range built {
		text, err := exec.CommandContext(t.Context(), filepath.Join(programs, file.Name()), "-h").CombinedOutput()
		require.NoError(t, err, "%s", text)
		texts[strings.TrimSuffix(file.Name(), ".exe")] = string(text)
	}
	return texts
}

func TestHelpHasAPurposeAnExampleAndGroups(t *testing.T) {
	for program, help := range helps(t) {
		parts := regexp.MustCompile(`(?s)^` + program + ` [^\n]+\.\n\nExample:\n\n(.*?` + program + `.*?)\n\n(.+)`).FindStringSubmatch(help)
		require.NotNil(t, parts, help)
		require.NotContains(t, help, "in no group", program)
		for _, used := range regexp.MustCompile(` -[a-z][\w-]+`).FindAllString(parts[1], -1) {
			require.Regexp(t, `(?m)^ `+used+`\s`, parts[2], program)
		}
	}
}

func TestEveryFlagIsKept(t *testing.T) {
	var flags []string
	for program, help := range helps(t) {
		for _, match := range regexp.MustCompile(`(?m)^  (-[\w-]+)`).FindAllStringSubmatch(help, -1) {
			flags = append(flags, program+" "+match[1])
		}
	}
	require.NoError(t, contract.Check("../internal/testkit/contract/flags.txt", flags))
}
