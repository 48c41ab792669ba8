package ops

// SumSquares sums X*X, accurately enough for hundreds of millions of elements.
// The result is not finite if an element is not. It needs a Reserve first, with any limits.
type SumSquares struct {
	Out Buffer // F32 [1]
	X   Buffer // F32
}

// AdamW takes one step, as PyTorch does. With g = GradScale * Grad:
//
//	M = Beta1 M + (1-Beta1) g;  V = Beta2 V + (1-Beta2) g*g
//	Param = Param (1 - Rate WeightDecay) - Rate (M / (1-Beta1^Step)) / (sqrt(V / (1-Beta2^Step)) + Eps)
type AdamW struct {
	Param, M, V       Buffer // F32, updated in place
	Grad              Buffer // F32
	Step              int    // from 1
	Rate, WeightDecay float64
	Beta1, Beta2, Eps float64
	GradScale         float64
}
