package template

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/eaglet/eaglet/internal/fault"
)

const effortVariable, noEffort = "reasoning_effort", "none"

// efforts are OpenAI's words, from the least to the most.
func efforts() []string {
	return []string{noEffort, "minimal", "low", "medium", "high", "xhigh", "max"}
}

// thinkingSwitches are the names by which templates turn reasoning on and off.
func thinkingSwitches() []string { return []string{"thinking", "enable_thinking"} }

// keepingSwitches are the settings with which Kimi's and Qwen's, GLM's, and Nemotron's templates keep past reasoning.
func keepingSwitches() map[string]bool {
	return map[string]bool{"preserve_thinking": true, "clear_thinking": false, "truncate_history_thinking": false}
}

// setReasoning adds the variables for the options about reasoning. Those that the caller gave stay.
func (d *dialect) setReasoning(variables map[string]any, opts Options) error {
	effort := opts.ReasoningEffort
	if effort != "" && !slices.Contains(efforts(), effort) {
		return fmt.Errorf("the reasoning effort is %q; the choices are %s", effort, strings.Join(efforts(), ", "))
	}
	on, err := d.thinking(variables, opts.Thinking)
	if err != nil {
		return err
	}
	if effort != "" {
		wanted := effort != noEffort
		if on = cmp.Or(on, &wanted); *on == wanted && variables[effortVariable] == nil {
			if word := d.nearestEffort(effort); word != "" {
				variables[effortVariable] = word
			}
		}
	}
	for i := 0; on != nil && i < len(d.switches); i++ {
		variables[d.switches[i]] = *on
	}
	for name, value := range keepingSwitches() {
		if opts.KeepReasoning && variables[name] == nil {
			variables[name] = value
		}
	}
	return nil
}

// nearestEffort returns the lowest level that the template accepts and that is at least effort, or else its
// highest. A template with a thinking switch needs no substitute for "none".
func (d *dialect) nearestEffort(effort string) (word string) {
	if effort == noEffort && len(d.switches) > 0 && !slices.Contains(d.efforts, noEffort) {
		return ""
	}
	for _, word = range d.efforts {
		if slices.Index(efforts(), word) >= slices.Index(efforts(), effort) {
			break
		}
	}
	return word
}

// thinking returns what the option, or a variable of either name, asks of the template's switches.
func (d *dialect) thinking(variables map[string]any, on *bool) (*bool, error) {
	switch {
	case len(d.switches) > 0:
	case on == nil || *on == d.alwaysThinks:
		return on, nil
	case *on:
		return nil, fault.Errorf(errors.ErrUnsupported, "thinking cannot be turned on, since the chat template has none")
	default:
		return nil, fault.Errorf(errors.ErrUnsupported, "thinking cannot be turned off, since the chat template always thinks")
	}
	for _, name := range thinkingSwitches() {
		var given *bool
		data, err := json.Marshal(variables[name])
		switch {
		case err != nil || json.Unmarshal(data, &given) != nil:
			// The template may have its own use for such a value, but not for the other name.
			if on != nil {
				return nil, fmt.Errorf("thinking is %t, but the template variable %q is not", *on, name)
			} else if !slices.Contains(d.switches, name) {
				return nil, fmt.Errorf("the template variable %q must be true or false", name)
			}
		case given != nil && on != nil && *given != *on:
			return nil, fmt.Errorf("thinking is %t, but the template variable %q is %t", *on, name, *given)
		case given != nil:
			on = given
		}
	}
	return on, nil
}
