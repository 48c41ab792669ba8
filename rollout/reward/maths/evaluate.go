package maths

import (
	"hash/fnv"
	"math/big"
	"math/rand/v2"
)

// points is the number of places at which two expressions in variables are compared.
const points = 24

var (
	half      = exactly(big.NewRat(1, 2))
	imaginary = scalar{float: floatOf(1i)}
	pi        = scalar{float: float{floatOf(-1).log().im, newPart()}}
	euler     = scalar{float: floatOf(1).exp()}

	functions = setOf(`\sqrt \abs \floor \ceil \exp \ln \log \sin \cos \tan \cot \sec \csc \sinh \cosh \tanh \arcsin \arccos \arctan`)
)

// valueAt gives each variable a value that looks random, and never changes. The first points are fractions of either
// sign and of many sizes. The rest are consecutive whole numbers, for factorials and to find the steps of a floor.
func valueAt(name string, point int) scalar {
	switch name {
	case "π":
		return pi
	case "e":
		return euler
	case "i":
		return imaginary
	}
	hash := fnv.New64a()
	hash.Write([]byte(name))
	if point >= points/2 {
		return whole(int64(point-points/2+1) + int64(hash.Sum64()%29))
	}
	random := rand.NewPCG(hash.Sum64(), uint64(point)).Uint64()
	value := big.NewRat(int64(random%9973)+1, 10007)
	size, far := int64(1)<<(point/2), point >= points/2-2
	if far { // one on each side of the bend in |x - 1000|
		size = 1 << 24
	}
	value.Mul(value, big.NewRat(size, 1))
	if paired := point < 2 || far; paired && point%2 == 1 || !paired && random>>63 == 1 {
		value.Neg(value)
	}
	return exactly(value)
}

// evaluate returns the node's value at a point, or no value.
func (c *calculator) evaluate(n *node, point int) scalar {
	if n.op >= infinity || !c.spend(1) {
		return scalar{}
	}
	args := make([]scalar, len(n.args))
	for i, arg := range n.args {
		if args[i] = c.evaluate(arg, point); !args[i].ok() {
			return scalar{}
		}
	}
	switch n.op {
	case number:
		return exactly(n.value)
	case variable:
		return valueAt(n.text, point)
	case negation:
		return c.neg(args[0])
	case sum:
		total := whole(0)
		for _, arg := range args {
			total = c.add(total, arg)
		}
		return total
	case product:
		return c.mul(args[0], args[1])
	case quotient:
		return c.div(args[0], args[1])
	case power:
		return c.pow(args[0], args[1])
	case call:
		if n.text == `\binom` {
			return c.div(c.falling(args[0], args[1]), c.falling(args[1], args[1]))
		}
		return c.apply(n.text, args[0])
	default:
		return scalar{}
	}
}

// apply gives no value for a function that it does not know, such as f.
func (c *calculator) apply(function string, x scalar) scalar {
	switch function {
	case "!":
		return c.falling(x, x)
	case `\abs`:
		return c.abs(x)
	case `\floor`:
		return c.floor(x)
	case `\ceil`:
		return c.neg(c.floor(c.neg(x)))
	case `\exp`:
		return c.exp(x)
	case `\ln`:
		return c.log(x)
	case `\log`:
		return c.div(c.log(x), c.log(whole(10)))
	case `\sinh`:
		return c.div(c.sub(c.exp(x), c.exp(c.neg(x))), whole(2))
	case `\cosh`:
		return c.div(c.add(c.exp(x), c.exp(c.neg(x))), whole(2))
	case `\tanh`:
		return c.div(c.apply(`\sinh`, x), c.apply(`\cosh`, x))
	}
	return c.trigonometry(function, x)
}

func (c *calculator) trigonometry(function string, x scalar) scalar {
	ix := c.mul(imaginary, x)
	switch function {
	case `\sin`:
		return c.div(c.apply(`\sinh`, ix), imaginary)
	case `\cos`:
		return c.apply(`\cosh`, ix)
	case `\tan`:
		return c.div(c.apply(`\tanh`, ix), imaginary)
	case `\cot`:
		return c.div(c.apply(`\cos`, x), c.apply(`\sin`, x))
	case `\sec`:
		return c.inverse(c.apply(`\cos`, x))
	case `\csc`:
		return c.inverse(c.apply(`\sin`, x))
	case `\arcsin`:
		cosine := c.pow(c.sub(whole(1), c.mul(x, x)), half)
		return c.div(c.log(c.add(cosine, ix)), imaginary)
	case `\arccos`:
		return c.sub(c.div(pi, whole(2)), c.apply(`\arcsin`, x))
	case `\arctan`:
		return c.div(c.log(c.div(c.add(whole(1), ix), c.sub(whole(1), ix))), c.mul(whole(2), imaginary))
	}
	return scalar{}
}
