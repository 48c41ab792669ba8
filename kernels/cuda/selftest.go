package cuda

import (
	"errors"
	"fmt"
	"os"

	"hone/kernels/check"
	"hone/kernels/ops"
)

var errUntested = errors.New("no self-test covers it, so it may not run; report this")

// OpenTested is Open with a self-test, after which only the kernels that have passed can be launched.
// An extra that fails is left out, and any other failure is an error.
func OpenTested(o Options) (ops.Backend, error) {
	tested := map[string]bool{}
	o.OnLaunch = func(kernel string) { tested[kernel] = true }
	b, err := find(o)
	if err != nil {
		return nil, err
	}
	mark := b.scoutsMark()
	b.scout(o)
	if err := b.start(); err != nil {
		return nil, err
	}
	refuse := func(failure error) error {
		_ = b.Close() // the first error says more
		return fmt.Errorf("%s failed its self-test at %w\nrun `hone check --device %s` and report its output", b.info.Name, failure, b.info.Name)
	}
	if err := b.testEssentials(); err != nil {
		return nil, refuse(err)
	}
	for _, e := range extrasAt(b.act) {
		if !b.uses(e.name) {
			continue
		}
		failure := b.try(e)
		if failure == nil {
			continue
		} else if errors.Is(failure, ErrBlameless) {
			return nil, refuse(failure)
		}
		b.leaveOut(e.name, failure)
		_ = os.Remove(mark) // if there is one
		if err := b.restart(); err != nil {
			return nil, fmt.Errorf("%s failed its self-test of %s at %w\nafter that the driver refuses this process; start again with %s=%s",
				b.info.Name, e.name, failure, WithoutVariable, b.without)
		}
	}
	b.onLaunch = nil
	for name, k := range b.kernels {
		if !tested[name] && k.unusable == nil {
			k.unusable = errUntested
		}
	}
	return b, nil
}

// testEssentials tests what no run can do without.
func (b *backend) testEssentials() error {
	defer func(usual absences) { b.without = usual }(b.without)
	b.without = noExtras()
	for _, p := range probes {
		if err := b.runProbe(p); err != nil {
			return fmt.Errorf("the wrapper %s: %w", p.name, err)
		}
	}
	for _, c := range check.Cases(check.Quick) {
		if err := check.Run(b, b.act, c).Err; err != nil {
			return fmt.Errorf("%s: %w", c.Name, err)
		}
	}
	return nil
}

// restart replaces the stream, which a failure may have ended, and all that lived on it.
func (b *backend) restart() error {
	_ = b.Close() // its failure is known
	b.reserved, b.pass, b.whole, b.unfinished = reservation{}, noPass, nil, nil
	return b.start()
}
