package clients_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// The python3 on the path needs requirements.txt.
func TestPythonClient(t *testing.T) {
	command := exec.CommandContext(t.Context(), "python3", "-B", "python_client.py", "-v")
	command.Env = append(os.Environ(), "EAGLET_URL="+serve(t), "EAGLET_MODEL="+model, "EAGLET_API_KEY="+key)
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	t.Logf("%s", output)
}
