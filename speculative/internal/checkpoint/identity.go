package checkpoint

import (
	"path/filepath"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
)

// An Identity is the part of config.json that says what a checkpoint is.
type Identity struct {
	Architectures []string `json:"architectures"`
	ModelType     string   `json:"model_type"`
	Speculator    string   `json:"speculators_model_type"`
	// SafeAILab's EAGLE-3 heads call themselves LlamaForCausalLM, and differ only by this.
	DraftVocabulary pyjson.Count `json:"draft_vocab_size"`
}

// Class returns the first of the architectures, or "".
func (id Identity) Class() string {
	if len(id.Architectures) == 0 {
		return ""
	}
	return id.Architectures[0]
}

// IsEagle reports whether the checkpoint is an EAGLE head, as opposed to a whole model.
func (id Identity) IsEagle() bool {
	class := strings.ToLower(id.Class()) // a family of vision models is called Eagle too
	return id.Speculator != "" || id.DraftVocabulary != 0 || id.ModelType == "eagle" ||
		strings.Contains(class, "eagle") && !strings.HasSuffix(class, "forconditionalgeneration")
}

// ReadConfig returns the config.json of a folder that passes [RefuseOtherKinds].
func ReadConfig(dir string) (pyjson.Object, Identity, error) {
	if err := RefuseOtherKinds(dir); err != nil {
		return nil, Identity{}, err
	}
	return readConfig(dir)
}

func readConfig(dir string) (file pyjson.Object, id Identity, err error) {
	if _, err := ReadJSON(dir, ConfigFile, &file); err != nil {
		return nil, id, err
	}
	if err := file.Decode(&id); err != nil {
		return nil, id, fault.In(err, "%s", filepath.Join(dir, ConfigFile))
	}
	return file, id, nil
}
