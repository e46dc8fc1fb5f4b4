package contract

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheAPIIsKept(t *testing.T) {
	arguments, exports := []string{"-export", "-deps"}, map[string]string{}
	for name := range maps.Keys(mayImport) {
		arguments = append(arguments, module+name)
	}
	for _, p := range list(t, arguments...) {
		exports[p.ImportPath] = p.Export
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	var features []string
	for name := range mayImport {
		if name == "backend/placement" { // which is exported only so that two of our folders can share it
			continue
		}
		p, err := compiled.Import(module + name)
		require.NoError(t, err)
		features = append(features, featuresOf(p)...)
	}
	for _, feature := range features {
		assert.NotContains(t, feature, "internal/", "no one outside can name that type")
	}
	require.NoError(t, Check("api.txt", features))
}

// featuresOf has a line for each thing that a program can come to depend on.
func featuresOf(p *types.Package) (lines []string) {
	add := func(format string, arguments ...any) {
		lines = append(lines, folder(p.Path())+": "+fmt.Sprintf(format, arguments...))
	}
	spell := func(t types.Type) string {
		return types.TypeString(withoutNames(t), func(other *types.Package) string {
			if other == p {
				return ""
			}
			return strings.TrimPrefix(other.Path(), module)
		})
	}
	for _, name := range slices.DeleteFunc(p.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
		switch object := p.Scope().Lookup(name).(type) {
		case *types.Const:
			add("const %s %s = %s", name, spell(object.Type()), object.Val().ExactString())
		case *types.Var:
			add("var %s %s", name, spell(object.Type()))
		case *types.Func:
			add("func %s%s", name, strings.TrimPrefix(spell(object.Type()), "func"))
		case *types.TypeName:
			for _, line := range featuresOfType(object.Type(), spell) {
				add("type %s %s", name, line)
			}
		}
	}
	return lines
}

func featuresOfType(t types.Type, spell func(types.Type) string) (lines []string) {
	method := func(m types.Object) string { return m.Name() + strings.TrimPrefix(spell(m.Type()), "func") }
	switch underlying := t.Underlying().(type) {
	case *types.Interface: // one line, since another method breaks those who implement it
		for m := range underlying.Methods() {
			lines = append(lines, method(m))
		}
		return []string{"interface { " + strings.Join(lines, "; ") + " }"}
	case *types.Struct:
		for field := range underlying.Fields() {
			if field.Exported() {
				lines = append(lines, "field "+field.Name()+" "+spell(field.Type()))
			}
		}
		if len(lines) == underlying.NumFields() && types.Comparable(t) {
			lines = append(lines, "is comparable")
		}
		lines = append(lines, "struct")
	default:
		lines = append(lines, spell(underlying))
	}
	for receiver, methods := range map[string]types.Type{"method ": t, "pointer method ": types.NewPointer(t)} {
		for m := range types.NewMethodSet(methods).Methods() {
			if onValue := types.NewMethodSet(t).Lookup(nil, m.Obj().Name()) != nil; m.Obj().Exported() && onValue == (methods == t) {
				lines = append(lines, receiver+method(m.Obj()))
			}
		}
	}
	return lines
}

// withoutNames lets a function's parameters be renamed.
func withoutNames(t types.Type) types.Type {
	signature, ok := t.(*types.Signature)
	if !ok || signature.TypeParams().Len() > 0 {
		return t
	}
	strip := func(tuple *types.Tuple) *types.Tuple {
		var variables []*types.Var
		for v := range tuple.Variables() {
			variables = append(variables, types.NewParam(token.NoPos, nil, "", withoutNames(v.Type())))
		}
		return types.NewTuple(variables...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(signature.Params()), strip(signature.Results()), signature.Variadic())
}

func TestABreakLosesAFeature(t *testing.T) {
	const source = `package p
		const Size = 32
		var Err error
		type Options struct{ Depth int }
		type Draft interface{ Propose(budget int) }
		type Kind string
		func (Options) Check() {}
		func Open(path string) {}`
	features := func(source string) []string {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "", source, 0)
		require.NoError(t, err)
		p, err := new(types.Config).Check(module+"p", files, []*ast.File{file}, nil)
		require.NoError(t, err)
		return featuresOf(p)
	}
	for _, edit := range []struct {
		from, to string
		breaks   bool
	}{
		{"32", "64", true},
		{"Err ", "err ", true},
		{"Depth int", "Depth int64", true},
		{"Depth int", "Depth int; Taps []int", true},
		{"Depth int", "Depth int; taps []int", true},
		{"(budget int)", "(budget int); Close()", true},
		{"Kind string", "Kind int", true},
		{"(Options)", "(*Options)", true},
		{"path string", "path string, more ...int", true},
		{"path string", "dir string", false},
		{"Depth int", "Depth, Width int", false},
		{"func Open", "func (Kind) Check() {}; func Open", false},
	} {
		gone := without(features(source), features(strings.Replace(source, edit.from, edit.to, 1)))
		assert.Equal(t, edit.breaks, len(gone) > 0, "%s: %v", edit.to, gone)
	}
}
