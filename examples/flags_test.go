package examples_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eaglet/eaglet/internal/testkit/contract"
)

func TestEveryFlagIsKept(t *testing.T) {
	require.NoError(t, build())
	built, err := os.ReadDir(programs)
	require.NoError(t, err)
	var flags []string
	for _, file := range built {
		program := strings.TrimSuffix(file.Name(), ".exe")
		_, help, _ := run(t, program, "-help") // which fails, with the same text, where there is no -offline
		for _, match := range regexp.MustCompile(`(?m)^  (-[\w-]+)`).FindAllStringSubmatch(help, -1) {
			flags = append(flags, program+" "+match[1])
		}
	}
	require.NoError(t, contract.Check("../internal/testkit/contract/flags.txt", flags))
}
