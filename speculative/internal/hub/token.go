package hub

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/eaglet/eaglet/internal/pyjson"
)

// implicitToken returns the token that huggingface_hub would send, or "".
func implicitToken(home string, logger *slog.Logger) string {
	path, _ := expandPath(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))) // with no home, nothing is saved
	if profile := os.Getenv("HF_PROFILE"); profile != "" {
		stored := filepath.Join(filepath.Dir(path), "stored_tokens")
		token := iniValue(readText(stored), "oauth-"+profile, "hf_token")
		if token == "" { // any other token may be another account's
			logger.Warn("HF_PROFILE names no saved login, so no token is sent; run `hf auth login`", "profile", profile, "file", stored)
		}
		return token
	}
	if token := strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))); token != "" {
		return token
	}
	return readText(path)
}

// readText returns a file's text without the space around it, or "" if it cannot be read.
func readText(path string) string {
	saved, _ := os.ReadFile(path)
	return strings.TrimSpace(string(pyjson.Text(saved)))
}

// iniValue returns a key's value from the text that Python's configparser writes, or "".
func iniValue(text, section, key string) string {
	inSection := false
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") {
			inSection = line == "["+section+"]"
		} else if i := strings.IndexAny(line, "=:"); inSection && i >= 0 && strings.EqualFold(strings.TrimSpace(line[:i]), key) {
			return strings.TrimSpace(line[i+1:])
		}
	}
	return ""
}
