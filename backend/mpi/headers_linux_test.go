package mpi

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

// prototypes are the parameters that the calls in library.go take for granted.
var prototypes = map[string]string{
	"MPI_Initialized":         "int *",
	"MPI_Init_thread":         "int *, char ***, int, int *",
	"MPI_Finalize":            "void",
	"MPI_Comm_set_errhandler": "MPI_Comm, MPI_Errhandler",
	"MPI_Comm_rank":           "MPI_Comm, int *",
	"MPI_Comm_size":           "MPI_Comm, int *",
	"MPI_Isend":               "const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *",
	"MPI_Iprobe":              "int, int, MPI_Comm, int *, MPI_Status *",
	"MPI_Get_count":           "const MPI_Status *, MPI_Datatype, int *",
	"MPI_Irecv":               "void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *",
	"MPI_Test":                "MPI_Request *, int *, MPI_Status *",
	"MPI_Abort":               "MPI_Comm, int",
	"MPI_Error_string":        "int, char *, int *",
}

func TestBindingsAgreeWithTheHeaders(t *testing.T) {
	eachABI(t, func(t *testing.T, i installation) {
		claims := []string{
			"MPI_SUCCESS == 0",
			fmt.Sprint("MPI_ANY_SOURCE == ", i.abi.anySource),
			fmt.Sprint("MPI_ANY_TAG == ", i.abi.anyTag),
			fmt.Sprint("MPI_THREAD_SERIALIZED == ", i.abi.threadSerialized),
			fmt.Sprint("MPI_MAX_ERROR_STRING <= ", maxErrorString),
			fmt.Sprint("sizeof(MPI_Request) <= ", unsafe.Sizeof(request(0))),
			fmt.Sprint("sizeof(MPI_Status) <= ", unsafe.Sizeof(status{})),
			fmt.Sprint("_Alignof(MPI_Status) <= ", unsafe.Alignof(status{})),
			fmt.Sprint("offsetof(MPI_Status, MPI_SOURCE) == ", 4*i.abi.sourceField),
			fmt.Sprint("offsetof(MPI_Status, MPI_TAG) == ", 4*i.abi.tagField),
		}
		for name, h := range map[string]handle{
			"MPI_COMM_WORLD": i.abi.world, "MPI_COMM_SELF": i.abi.self, "MPI_BYTE": i.abi.bytes, "MPI_ERRORS_RETURN": i.abi.errorsReturn,
		} {
			value := fmt.Sprint(h.value)
			if h.symbol != "" {
				value = "(uintptr_t)&" + h.symbol
			}
			claims = append(claims, fmt.Sprintf("(uintptr_t)%s == %s", name, value))
		}
		for name := range new(library).functions() {
			claims = append(claims, fmt.Sprintf("__builtin_types_compatible_p(__typeof__(%s), int(%s))", name, prototypes[name]))
		}

		source := fmt.Sprintf("#include <stddef.h>\n#include <stdint.h>\n#include <stdio.h>\n#include %q\nint main(void) {\n", i.launcher.Path(t, i.header))
		for _, claim := range claims {
			source += fmt.Sprintf("puts((%s) ? \"true\" : %q);\n", claim, claim)
		}
		program, library := filepath.Join(t.TempDir(), "claims"), i.launcher.Path(t, i.library)
		compile := exec.Command("gcc", "-I", filepath.Dir(i.launcher.Path(t, i.header)), "-x", "c", "-", "-x", "none", library, "-Wl,--allow-shlib-undefined,-rpath,"+filepath.Dir(library), "-o", program)
		compile.Stdin = strings.NewReader(source + "}\n")
		output, err := compile.CombinedOutput()
		require.NoError(t, err, "%s", output)
		output, err = exec.Command(program).Output()
		require.NoError(t, err)
		require.Equal(t, strings.Repeat("true\n", len(claims)), string(output))
	})
}
