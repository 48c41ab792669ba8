package ops

// Head scores m chosen rows of X. With p = softmax(W x / Temperature), it gives
// ln p[target], the entropy of p, and optionally the gradient of ln p[target]
// with respect to x. Logits stay in float32, and exist only a chunk at a time.
type Head struct {
	LogProb, Entropy Buffer // F32 [m]
	Grad             Buffer // F32 [m, W.Cols], optional
	X                Buffer // act [n, W.Cols]
	Rows             Buffer // I32 [m], ascending, m >= 1
	Targets          Buffer // I32 [m]
	W                Weight
	Temperature      float32 // above 0
}

// HeadBackward sets DX[Rows[i]] = Scale[i] * Grad[i], and the other rows to zero.
type HeadBackward struct {
	DX    Buffer // act [n, d]
	Grad  Buffer // F32 [m, d]
	Rows  Buffer // I32 [m], ascending, m >= 1
	Scale Buffer // F32 [m]
}

// DrawLen is the number of values in a row of Sample.Draws: the temperature,
// top-k (0 is off), top-p (1 is off), and a uniform random number in [0, 1).
const DrawLen = 4

// Sample draws a token for each row of X, from p = softmax(W x / temperature).
//
// Top-k keeps the tokens whose logit is at least the k-th largest. Top-p then
// keeps those whose logit is at least t, for the largest t that leaves top-p or
// more of the kept mass. The token drawn is the first kept one, in the order of
// ids, at which the running sum of p exceeds uniform x the kept mass (or the
// last kept one with p > 0, if rounding leaves none). Temperature 0 takes the
// first largest logit, and counts as 1 in p.
//
// LogProb is ln p[token], untouched by either filter. If a row's logits are not
// finite it is NaN, and the token is still a valid id.
type Sample struct {
	Token   Buffer // I32 [n]
	LogProb Buffer // F32 [n]
	X       Buffer // act [n, W.Cols]
	Draws   Buffer // F32 [n, DrawLen]
	W       Weight
}
