package eval

import (
	"hone/internal/usage"
	"hone/model/chat"
)

// chooseFormat prompts the local models with the template that their adapters were trained with.
// The base model gets that too, as at step 0 of their runs, so that only the weights differ.
func (v *evaluator) chooseFormat() error {
	var first *entrant
	for _, m := range v.entries {
		if m.Adapter == "" {
			continue
		}
		format, err := chat.LoadAdapted(v.base.Dir, m.Adapter)
		if err != nil {
			return err
		} else if first == nil {
			first, v.format = m, format
		} else if format.Source() != v.format.Source() {
			return usage.Errorf("%s and %s were trained with different chat templates, and an eval has one; evaluate each by itself, with --only", first.Name, m.Name)
		}
	}
	if source := v.format.Source(); source != v.format.Base().Source() {
		v.notef("every local model is prompted with the chat template of %s", first.Name)
		v.baseHash = hashOf(v.baseHash, source)
	}
	return nil
}
