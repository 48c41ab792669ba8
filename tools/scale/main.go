// Command scale measures how the time and memory of `hone train` grow with the context,
// the batch and the dataset, and sets the plan of one very long row against its peak.
// It trains a tiny random model on the CPU, and runs from the repository's root:
//
//	go build && go run ./tools/scale
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
)

// size is the work of one run.
type size struct{ tokens, batch, rows, steps int }

// idle has next to no plan and no data, so its peak is that of the program itself.
var idle = size{tokens: 48, batch: 1, rows: 1, steps: 1}

// experiment is runs that differ in one thing, the smallest first.
type experiment struct {
	name  string
	sizes []size
}

var experiments = []experiment{
	{"context", []size{{2048, 2, 4, 2}, {20_480, 2, 4, 2}}},
	{"batch", []size{{256, 16, 160, 2}, {256, 160, 160, 2}}},
	{"dataset", []size{{128, 8, 5000, 4}, {128, 8, 50_000, 4}}},
	{"long-row", []size{{1 << 17, 1, 1, 1}}},
}

// tolerance is how far the long row's plan may be from its peak.
const tolerance = 0.05

func main() {
	hone := flag.String("hone", "./hone", "the program to measure")
	flag.Parse()
	if err := run(*hone, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "scale:", err)
		os.Exit(1)
	}
}

// run does the named experiments, or all.
func run(hone string, names []string) (err error) {
	for _, name := range names {
		if !slices.ContainsFunc(experiments, func(e experiment) bool { return e.name == name }) {
			return fmt.Errorf("unknown experiment %q; use context, batch, dataset or long-row", name)
		}
	}
	dir, err := os.MkdirTemp("", "hone-scale-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	p, err := newProject(hone, dir)
	if err != nil {
		return err
	}
	rest, err := p.train(idle)
	if err != nil {
		return err
	}
	program := rest.peak - rest.planned
	fmt.Printf("A run of one row of %d tokens takes %.2f s, and peaks %.1f MiB above its plan: the program itself.\n\n", idle.tokens, rest.seconds, program)

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	defer func() { err = errors.Join(err, table.Flush()) }()
	_, _ = fmt.Fprintln(table, "varied\ttokens\tbatch\trows\tsteps\tseconds\tCPU seconds\tplanned MiB\tpeak MiB\tless the program\tof the plan\t")
	for _, e := range experiments {
		if len(names) > 0 && !slices.Contains(names, e.name) {
			continue
		}
		for _, s := range e.sizes {
			fmt.Fprintf(os.Stderr, "%s: %+v\n", e.name, s)
			m, err := p.train(s)
			if err != nil {
				return err
			}
			used := m.peak - program
			_, _ = fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%.2f\t%.2f\t%.1f\t%.1f\t%.1f\t%.1f%%\t\n",
				e.name, s.tokens, s.batch, s.rows, s.steps, m.seconds, m.cpuSeconds, m.planned, m.peak, used, 100*used/m.planned)
			if e.name == "long-row" && max(m.planned-used, used-m.planned) > tolerance*used {
				return fmt.Errorf("the long row's plan is more than %.0f%% from its peak", 100*tolerance)
			}
		}
	}
	return nil
}
