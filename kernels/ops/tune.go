package ops

// Tuner is a Backend that has several ways to multiply, and can time them.
type Tuner interface {
	// Tune chooses the fastest sound way for each of the workload's large products, in place of
	// any earlier choices. It drops the reservation, and may change ScratchBytes and Available.
	Tune(Workload) error
	// Reuse changes the choices so that Info.Kernels becomes kernels, if it can. The reservation stays good.
	Reuse(kernels string)
}

// Workload describes the large products that a model will ask for.
type Workload struct {
	Tokens        int // in a full pass
	Projections   []Projection
	Rank          int  // of LoRA, or 0
	Hidden, Vocab int  // of the head; 0 if there is none
	Backward      bool // there will be backward passes
	// Libraries lets Training passes use another maker's library.
	Libraries bool
}

// Projection is the shape of a Linear.
type Projection struct {
	In    int
	Parts []int // the weight's rows, as LoRA cuts them
}
