package clients_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// The python3 on the path needs requirements.txt. The clients find the server by their own variables.
func TestPythonClients(t *testing.T) {
	url := serve(t)
	command := exec.CommandContext(t.Context(), "python3", "-B", "-m", "unittest", "-v")
	command.Env = append(os.Environ(), "EAGLET_MODEL="+model,
		"OPENAI_BASE_URL="+url+"/v1", "OPENAI_API_KEY="+key, "ANTHROPIC_BASE_URL="+url, "ANTHROPIC_API_KEY="+key)
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	t.Logf("%s", output)
}
