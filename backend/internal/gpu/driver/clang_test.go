package driver

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A node is part of clang's syntax tree.
type node struct {
	Kind, Name     string
	Type           struct{ QualType string }
	ReferencedDecl struct{ Name string }
	Inner          []node
}

// declarations has the top level of a C file by name.
type declarations map[string]node

// parseC reads text after a header, which must lie in the first of the folders.
func parseC(t *testing.T, dirs, header, text string) declarations {
	clang := exec.Command("clang-22", "-x", "c", "-fsyntax-only", "-w", "-Xclang", "-ast-dump=json",
		"-D__HIP_PLATFORM_AMD__", "-include", filepath.Join(filepath.SplitList(dirs)[0], header), "-")
	for _, dir := range filepath.SplitList(dirs) {
		clang.Args = append(clang.Args, "-I", dir)
	}
	clang.Stdin, clang.Stderr = strings.NewReader(text), os.Stderr
	dump, err := clang.Output()
	require.NoError(t, err)
	var file node
	require.NoError(t, json.Unmarshal(dump, &file))
	all := make(declarations)
	for _, n := range file.Inner {
		if n.Kind == "FunctionDecl" || n.Kind == "TypedefDecl" || n.Kind == "VarDecl" {
			all[n.Name] = n
		}
	}
	return all
}

// referenced returns the first name that an expression uses.
func (n node) referenced() string {
	if n.Kind == "DeclRefExpr" || len(n.Inner) == 0 {
		return n.ReferencedDecl.Name
	}
	return n.Inner[0].referenced()
}

// signature spells a function as [Signatures] does.
func (d declarations) signature(function node) string {
	result, _, _ := strings.Cut(function.Type.QualType, "(")
	letters := d.letter(strings.TrimSpace(result)) + ":"
	for _, part := range function.Inner {
		if part.Kind == "ParmVarDecl" {
			letters += d.letter(part.Type.QualType)
		}
	}
	return letters
}

func (d declarations) letter(name string) string {
	switch {
	case strings.HasSuffix(name, "*"):
		return "p"
	case name == "int" || name == "unsigned int" || strings.HasPrefix(name, "enum "):
		return "i"
	case name == "unsigned long" || name == "unsigned long long":
		return "z"
	case d[name].Kind != "TypedefDecl":
		return "(" + name + ")"
	}
	letter := d.letter(d[name].Type.QualType)
	if name == "CUdeviceptr" && letter == "z" {
		return "p"
	}
	return letter
}
