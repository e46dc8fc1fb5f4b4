package spectest

import (
	"errors"
	"fmt"

	"github.com/eaglet/eaglet/speculative"
)

// pickRules have high temperatures, so that the noise and each filter matter even if a model is confident.
var pickRules = []speculative.PickRule{
	{Temperature: 8},
	{Temperature: 8, TopK: 3},
	{},
	{Temperature: 8, TopP: 0.2},
	{Temperature: 8, MinP: 0.8},
	{Temperature: 1, TopK: 20, TopP: 0.9, MinP: 0.01},
	{Temperature: 8, TopK: 8, TopP: 0.3},
}

// picking gives each of a step's outputs a rule, with a key that no other has.
func (c *targetCheck) picking(step speculative.Step) speculative.Step {
	for range step.Outputs {
		rule := pickRules[c.rules%len(pickRules)]
		rule.Key = extend(2, c.rules)
		step.Picks, c.rules = append(step.Picks, rule), c.rules+1
	}
	return step
}

// comparePicks holds a target that offers picks to the host's choice from the same logits.
func (c *targetCheck) comparePicks(rules []speculative.PickRule, rows speculative.Rows, logits [][]float32) error {
	if len(rules) == 0 {
		return nil
	}
	picked, offered := rows.(speculative.PickedRows)
	if c.offersPicks == nil {
		c.offersPicks = &offered
	}
	if offered != *c.offersPicks {
		return errors.New("the target answers the pick rules of some steps and not of others")
	}
	for row := 0; offered && row < len(rules); row++ {
		want, err := rules[row].Pick(logits[row])
		if err != nil {
			return err
		}
		if got := picked.Picked(row); got != want {
			return fmt.Errorf("the pick for output %d is %d, but its rule %+v chooses %d", row, got, rules[row], want)
		}
	}
	return nil
}
