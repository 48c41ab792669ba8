package honetest

import "time"

// Run is what the commands that train print.
type Run struct {
	ID, Status, Adapter, Error string
	Step                       int
	ResumedFrom                *int `json:"resumed_from"`
	Devices                    []struct {
		Name   string
		Tokens int
	}
}

// Summary is a Run with its place, its progress and its time.
type Summary struct {
	Run
	Dir, Waiting string
	SavedSteps   []int `json:"saved_steps"`
	Updated      time.Time
}

// Scalars holds a run's curves by name.
type Scalars map[string][]Point

// Point is a curve's value at a step.
type Point struct {
	Step  int
	Value *float64
}

// Steps returns the steps that a curve has.
func (s Scalars) Steps(name string) (steps []int) {
	for _, p := range s[name] {
		steps = append(steps, p.Step)
	}
	return steps
}

// Rollout is a stored episode. A list leaves out its messages and its row.
type Rollout struct {
	ID        string
	Step      int
	ExampleID string `json:"example_id"`
	Reward    *float64
	Rewards   map[string]float64
	Reason    string `json:"termination_reason"`
	Messages  []struct{ Role, Content string }
	Row       map[string]any
}

// Generated is a line of what `hone generate` prints.
type Generated struct {
	IDs  []int
	Text string
}
