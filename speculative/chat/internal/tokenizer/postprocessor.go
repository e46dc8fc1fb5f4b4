package tokenizer

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/eaglet/eaglet/internal/fault"
	"github.com/eaglet/eaglet/internal/pyjson"
)

// postProcessor holds the ids that go around a raw prompt.
type postProcessor struct{ before, after []int }

func (p *postProcessor) add(stage component) error {
	switch stage.kind {
	case "ByteLevel": // changes only offsets
		return stage.decode(&byteLevelOptions{})
	case "TemplateProcessing":
		return p.addTemplate(stage)
	}
	return fault.Unsupported("%s", stage.kind)
}

func (p *postProcessor) addTemplate(stage component) error {
	type reference struct {
		ID     string
		TypeID pyjson.Count `json:"type_id"`
	}
	var options struct {
		Single        []struct{ SpecialToken, Sequence *reference }
		Pair          json.RawMessage
		SpecialTokens map[string]struct {
			ID     string
			IDs    []pyjson.Count
			Tokens []string
		} `json:"special_tokens"`
	}
	if err := stage.decode(&options); err != nil {
		return err
	}
	around := [][]int{nil}
	for _, item := range options.Single {
		if item.SpecialToken == nil {
			around = append(around, nil)
			continue
		}
		token, ok := options.SpecialTokens[item.SpecialToken.ID]
		if !ok {
			return fmt.Errorf("TemplateProcessing does not define %q", item.SpecialToken.ID)
		}
		for _, id := range token.IDs {
			around[len(around)-1] = append(around[len(around)-1], int(id))
		}
	}
	if len(around) != 2 {
		return fault.Unsupported("TemplateProcessing that holds the text %d times", len(around)-1)
	}
	p.before, p.after = slices.Concat(around[0], p.before), slices.Concat(p.after, around[1])
	return nil
}

// withToken applies add_bos_token or add_eos_token to the ids on one side of a text. Where the
// config has such a switch, it overrules tokenizer.json.
func (t *Tokenizer) withToken(ids []int, name TokenText, add *bool) []int {
	if add != nil && !*add {
		return nil
	}
	if id, found := t.MarkerID(string(name)); add != nil && found {
		return []int{id}
	}
	return ids
}
