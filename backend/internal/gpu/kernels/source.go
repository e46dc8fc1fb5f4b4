package kernels

import (
	"embed"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

//go:embed src
var sources embed.FS

// Main is the file to compile, after one of the preludes.
const Main = "main.cuh"

// Sources returns the text of every file by its name, those that are generated included.
func Sources() map[string]string {
	files := map[string]string{"args.cuh": declarations(), Main: entryPoints()}
	entries, _ := sources.ReadDir("src") // which is embedded
	for _, entry := range entries {
		text, _ := sources.ReadFile("src/" + entry.Name())
		files[entry.Name()] = string(text)
	}
	return files
}

func entryPoints() string {
	var text strings.Builder
	text.WriteString("#include \"kernels.cuh\"\n")
	for _, e := range All {
		fmt.Fprintf(&text, "KERNEL(%s, %s, %s, %s) { %s(a); }\n", e.Name(), reflect.TypeOf(e.args).Name(), e.threads, e.blocks, e.function)
	}
	return text.String()
}

// A header declares each struct once, after those that it needs.
type header struct {
	text     strings.Builder
	declared map[reflect.Type]bool
}

func declarations() string {
	h := &header{declared: make(map[reflect.Type]bool)}
	fmt.Fprintf(&h.text, "#pragma once\nconstexpr int SharedBytes = Lanes == 32 ? %d : %d;\n", SharedBytes(32), SharedBytes(64))
	for _, constants := range []map[string]int{rowConstants, attentionConstants, deltaConstants, expertConstants, multiplyConstants} {
		for _, name := range slices.Sorted(maps.Keys(constants)) {
			fmt.Fprintf(&h.text, "constexpr int %s = %d;\n", name, constants[name])
		}
	}
	var names, sizes string
	for _, l := range Layouts {
		names += l.Name + ", "
		sizes += fmt.Sprintf("template <> struct Sizes<%s> { static constexpr int Bits = %d, BlockCols = %d, ScaleBytes = %d; };\n", l.Name, l.Bits, l.BlockCols, l.ScaleBytes)
	}
	fmt.Fprintf(&h.text, "enum Kind : int { %sKindCount };\ntemplate <Kind> struct Sizes;\n%s", names, sizes)
	for _, e := range All {
		h.typeName(reflect.TypeOf(e.args))
	}
	return h.text.String()
}

func (Ptr[T]) element() reflect.Type { return reflect.TypeFor[T]() }

var scalarNames = map[reflect.Kind]string{
	reflect.Uint8: "u8", reflect.Uint32: "u32", reflect.Uint64: "u64", reflect.Int32: "int", reflect.Int64: "i64",
	reflect.Float32: "float", reflect.Float64: "double",
}

func (h *header) typeName(t reflect.Type) string {
	if pointer, ok := reflect.Zero(t).Interface().(interface{ element() reflect.Type }); ok {
		return h.typeName(pointer.element()) + "*"
	}
	if t.Kind() != reflect.Struct && t != reflect.TypeFor[Kind]() {
		return scalarNames[t.Kind()]
	}
	if t.Kind() == reflect.Struct && !h.declared[t] {
		h.declared[t] = true
		h.declare(t)
	}
	return t.Name()
}

// declare has the compiler check that the fields fill Go's size, so that neither side pads.
func (h *header) declare(t reflect.Type) {
	var fields string
	var filled uintptr
	for field := range t.Fields() {
		name := strings.ToLower(field.Name[:1]) + strings.NewReplacer("IDs", "Ids", "SiLU", "Silu").Replace(field.Name)[1:]
		if filled += field.Type.Size(); field.Type.Kind() == reflect.Array {
			name, field.Type = fmt.Sprintf("%s[%d]", name, field.Type.Len()), field.Type.Elem()
		}
		fields += fmt.Sprintf("  %s %s;\n", h.typeName(field.Type), name)
	}
	fmt.Fprintf(&h.text, "struct %s {\n%s};\nstatic_assert(sizeof(%[1]s) == %[3]d && %[3]d == %[4]d, \"padded\");\n", t.Name(), fields, t.Size(), filled)
}
