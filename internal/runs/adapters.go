package runs

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"hone/internal/config"
	"hone/internal/paths"
	"hone/internal/usage"
)

// ResolveAdapter returns the PEFT folder that ref names: a folder, or a run as
// RUN, RUN@last, RUN@best or RUN@STEP.
func ResolveAdapter(ref string) (dir string, err error) {
	if !config.NamesFolder(ref) {
		return runAdapter(ref)
	} else if !paths.IsDir(ref) {
		return "", usage.Errorf("there is no folder %s; name a PEFT adapter's folder or a run", ref)
	}
	return filepath.Abs(ref)
}

func runAdapter(ref string) (string, error) {
	r, err := Find(ref)
	if errors.Is(err, ErrNoRun) {
		return "", fmt.Errorf("there is no folder %q, and %w", ref, err)
	} else if err != nil {
		return "", err
	}
	dir, _, err := r.Adapter()
	return dir, err
}

// Adapter returns the folder and step of the adapter that the run was named with, or else of its last. It refuses a damaged one.
func (r *Run) Adapter() (dir string, step int, err error) {
	if r.pinned != nil {
		step = *r.pinned
	} else if step, err = r.savedStep("last"); err != nil {
		return "", 0, err
	}
	if step == 0 && !paths.IsDir(r.stepDir(adaptersDir, 0)) { // only a run that was stopped there has saved it
		dir, err = r.startAdapter()
	} else {
		dir, err = r.soundAdapter(step)
	}
	return dir, step, err
}

const adapterWeights = "adapter_model.safetensors"

func adapterFiles(dir string) []string {
	return []string{filepath.Join(dir, "adapter_config.json"), filepath.Join(dir, adapterWeights)}
}

func holdsAdapter(dir string) bool {
	return !slices.ContainsFunc(adapterFiles(dir), func(path string) bool {
		_, err := os.Stat(path)
		return err != nil
	})
}

func (r *Run) stepDir(folder string, step int) string { return r.path(folder, strconv.Itoa(step)) }

// stepsIn returns the numbers of the step folders in dir, in order. Those still being written have other names.
func stepsIn(dir string) ([]int, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	steps := []int{}
	for _, entry := range entries {
		if step, err := strconv.Atoi(entry.Name()); err == nil {
			steps = append(steps, step)
		}
	}
	slices.Sort(steps)
	return steps, nil
}

// savedStep returns the step that "last", "best" or a number picks. Step 0 needs no saving: see startAdapter.
func (r *Run) savedStep(at string) (int, error) {
	step, notNumber := strconv.Atoi(at)
	if notNumber != nil && at != "last" && at != "best" {
		return 0, usage.Errorf("%q is not a step; write RUN@last, RUN@best or RUN@ and a number", "@"+at)
	}
	saved, err := stepsIn(r.path(adaptersDir))
	switch {
	case err != nil:
		return 0, err
	case len(saved) == 0:
		return 0, usage.Errorf("run %s has not saved an adapter yet", r.ID())
	case at == "last":
		return saved[len(saved)-1], nil
	case at == "best":
		best, err := r.bestStep(saved)
		if err != nil {
			return 0, err
		}
		if best == nil {
			return 0, usage.Errorf("run %s has no best step, since none of its saved steps was evaluated after training; use @last", r.ID())
		}
		return *best, nil
	case step != 0 && !slices.Contains(saved, step):
		return 0, usage.Errorf("run %s did not save step %d, or train.keep_adapters has dropped it; its saved steps are %s",
			r.ID(), step, strings.Trim(fmt.Sprint(saved), "[]"))
	}
	return step, nil
}

// bestStep returns the best of the saved steps and step 0. It returns nil if no trained step was evaluated, since step 0 has then beaten nothing.
func (r *Run) bestStep(saved []int) (*int, error) {
	leaders, err := r.leaders(saved)
	if len(leaders) == 0 {
		return nil, err
	}
	return &leaders[0], nil
}

// leaders returns the trained step with the highest eval/reward or, for SFT and DPO, the lowest eval/loss, if
// any is saved, and before it step 0 if that is better. Of equals it takes the later.
func (r *Run) leaders(saved []int) ([]int, error) {
	steps, _ := json.Marshal(slices.Compact(append([]int{0}, saved...))) // numbers always encode
	var ranked []int
	err := r.query(func(rows *sql.Rows) error {
		ranked = append(ranked, 0)
		return rows.Scan(&ranked[len(ranked)-1])
	}, `SELECT step FROM json_each(?) AS saved CROSS JOIN scalars
		WHERE mode = 'eval' AND step = saved.value AND name IN ('eval/reward', 'eval/loss') AND scalars.value IS NOT NULL
		ORDER BY name DESC, iif(name = 'eval/loss', scalars.value, -scalars.value), step DESC LIMIT 2`, string(steps))
	if err != nil {
		return nil, err
	}
	return ranked[:1+slices.IndexFunc(ranked, func(step int) bool { return step > 0 })], nil
}
