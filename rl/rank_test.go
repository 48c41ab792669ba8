package rl

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/config"
	"hone/internal/data"
	"hone/internal/failure"
	"hone/internal/runs"
	"hone/internal/testkit/emulator"
	"hone/internal/testkit/fixture"
	"hone/internal/usage"
	"hone/lora"
	"hone/model/chat"
	"hone/rollout"
	"hone/rollout/reward"
)

// The GPUs of these tests are the emulator's, and NCCL is its stand-in.

const asRank = "HONE_TEST_AS_RANK"

func TestMain(m *testing.M) {
	if os.Getenv(asRank) == "" {
		os.Exit(m.Run())
	}
	if err := beRank(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

// beRank is one of as many ranks as there are GPUs. As rank 0 it dies in its second step.
func beRank(id, attempt, index string) error {
	run, err := runs.Find(id)
	if err != nil {
		return err
	}
	ctx, release := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer release()
	o := Options{Devices: []string{"cuda:" + index}, Rank: Rank{Count: gpuCount(), Attempt: attempt}}
	if o.Rank.Index, _ = strconv.Atoi(index); o.Rank.Index > 0 {
		return Follow(ctx, run, nil, o)
	}
	o.Progress = inSecondStep(func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL) })
	return lead(ctx, run, o)
}

func gpuCount() int { return strings.Count(os.Getenv("CUDA_VISIBLE_DEVICES"), ",") + 1 }

func lead(ctx context.Context, run *runs.Run, o Options) error {
	job, err := Resume(ctx, run, nil, o)
	if err != nil {
		return err
	}
	defer job.Close()
	_, err = job.Train(ctx, run)
	return err
}

// inSecondStep acts after that step's sampling, and before its backward.
func inSecondStep(act func()) func(Progress) {
	return func(p Progress) {
		if p.Phase == "training" && p.Step == 1 && !p.Done {
			act()
		}
	}
}

// rankProcess is a rank in a process of its own.
type rankProcess struct {
	*exec.Cmd
	output bytes.Buffer
}

func startRank(t *testing.T, run *runs.Run, attempt string, index int, env ...string) *rankProcess {
	p := &rankProcess{Cmd: exec.CommandContext(t.Context(), os.Args[0], run.ID(), attempt, strconv.Itoa(index))}
	p.Env, p.Stdout, p.Stderr = append(append(os.Environ(), asRank+"=1"), env...), &p.output, &p.output
	require.NoError(t, p.Start())
	return p
}

// failure waits for the process, and returns what it printed as it failed.
func (p *rankProcess) failure(t *testing.T) string {
	require.Error(t, p.Wait())
	return p.output.String()
}

func rankZero(attempt string, progress func(Progress)) Options {
	return Options{Devices: []string{"cuda:0"}, Rank: Rank{Count: gpuCount(), Attempt: attempt}, Progress: progress}
}

func createRun(t *testing.T, c config.Config) *runs.Run {
	run, err := runs.Create(c)
	require.NoError(t, err)
	return run
}

func TestARankKilledInMidStepEndsTheRunAndAResumeIsExact(t *testing.T) {
	fixture.Slow(t)
	emulator.UseNCCL(t, 2)
	whole := train(t, teamProject(t, "grpo", "devices=all"))

	run := createRun(t, teamProject(t, "grpo", "device=cuda"))
	follower := startRank(t, run, "first", 1)
	emulator.TakeNCCLCounts(t)
	err := lead(t.Context(), run, rankZero("first", inSecondStep(func() { _ = follower.Process.Kill() })))
	require.ErrorContains(t, err, "step 2: lost rank 1 on ")
	require.ErrorContains(t, err, "remote error")
	require.Empty(t, follower.failure(t))
	counts := emulator.TakeNCCLCounts(t)
	require.Equal(t, [2]int{1, 0}, [2]int{counts.Aborts, counts.Communicators})
	failed := ended(t, run)
	require.Equal(t, runs.Failed, failed.summary.Status)
	require.Contains(t, failed.summary.Error, "lost rank 1")
	require.Equal(t, 1, failed.summary.SavedSteps[len(failed.summary.SavedSteps)-1])

	require.ErrorContains(t, lead(t.Context(), run, rankZero("first", nil)), "a new attempt")
	follower = startRank(t, run, "second", 1)
	require.NoError(t, lead(t.Context(), run, rankZero("second", nil)))
	require.NoError(t, follower.Wait(), &follower.output)
	resumed := ended(t, run)
	require.Equal(t, whole.adapter, resumed.adapter, "two processes give the bits of two GPUs in one")
	require.Equal(t, whole.transcripts(t), resumed.transcripts(t))
	require.Equal(t, whole.summary.Devices[1].Tokens, resumed.summary.Devices[1].Tokens)
	require.Contains(t, resumed.summary.Devices[1].Name, "cuda:1 of rank 1 on ")
	require.NoDirExists(t, filepath.Join(run.Dir(), "ranks", "first"))
}

func TestTheLossOfRankZeroEndsTheOthersThoughNCCLSaysNothing(t *testing.T) {
	fixture.Slow(t)
	emulator.UseNCCL(t, 2)
	emulator.SetFault(t, emulator.SilentNCCL)
	run := createRun(t, teamProject(t, "sft", "device=cuda"))
	leader, follower := startRank(t, run, "only", 0), startRank(t, run, "only", 1, "HONE_NCCL_SECONDS=8")
	require.Empty(t, leader.failure(t))
	cause := follower.failure(t)
	require.Contains(t, cause, "lost rank 0 on ")
	require.Contains(t, cause, "no answer in 8 seconds")
}

func TestThreeRanksShareAStepAndASignalToAnyStopsThemAll(t *testing.T) {
	fixture.Slow(t)
	one := train(t, teamProject(t, "sft"))
	emulator.UseNCCL(t, 3)
	run := createRun(t, teamProject(t, "sft", "device=cuda", "train.max_steps=1000"))
	other, follower := startRank(t, run, "only", 1), startRank(t, run, "only", 2)
	require.NoError(t, lead(t.Context(), run, rankZero("only", inSecondStep(func() { _ = follower.Process.Signal(syscall.SIGTERM) }))))
	require.NoError(t, follower.Wait(), &follower.output)
	require.NoError(t, other.Wait(), &other.output)
	stopped := ended(t, run)
	require.Equal(t, runs.Stopped, stopped.summary.Status)
	require.Contains(t, stopped.summary.SavedSteps, stopped.summary.Step)
	require.Positive(t, stopped.summary.Devices[2].Tokens)
	require.InEpsilon(t, one.scalars["train/grad_norm"][0], stopped.scalars["train/grad_norm"][0], 1e-4)
}

func TestAnErrorOnOneRankEndsAllWithItsCause(t *testing.T) {
	fixture.Slow(t)
	emulator.UseNCCL(t, 2)
	for setting, cause := range map[string]string{
		"HONE_EMULATOR_FAULT=old-gpu": "compute capability 7.5", // before it has joined
		"HONE_EMULATOR_MIB=53":        "too little memory on cuda:1",
	} {
		run := createRun(t, teamProject(t, "sft", "device=cuda"))
		follower := startRank(t, run, "only", 1, setting)
		err := lead(t.Context(), run, rankZero("only", nil))
		require.ErrorContains(t, err, "rank 1 on ")
		require.ErrorContains(t, err, cause)
		require.Contains(t, follower.failure(t), cause)
	}
}

func TestJoiningHasADeadlineAndNamesTheAbsent(t *testing.T) {
	fixture.Slow(t)
	emulator.UseNCCL(t, 2)
	t.Setenv("HONE_NCCL_SECONDS", "1")
	err := lead(t.Context(), createRun(t, teamProject(t, "sft")), rankZero("only", nil))
	require.ErrorContains(t, err, "no sign of rank 1 of 2")
	require.ErrorContains(t, err, "no answer in 5 seconds")
	require.Zero(t, emulator.TakeNCCLCounts(t).Communicators)
}

func TestRanksNeedGPUs(t *testing.T) {
	err := lead(t.Context(), createRun(t, teamProject(t, "sft")), Options{Rank: Rank{Count: 2, Attempt: "only"}})
	require.ErrorContains(t, err, "needs a GPU in each")
	require.True(t, usage.Is(err))
}

func TestRanksShareAJudgesCalls(t *testing.T) {
	fixture.Slow(t)
	emulator.UseNCCL(t, 2)
	var calls atomic.Int32
	judge := mockJudge(t, func(string) int { calls.Add(1); return 200 })
	run := createRun(t, grpoProject(t, judge+"\nmax_calls = 5", "", "device=cuda"))
	follower := startRank(t, run, "only", 1)
	require.ErrorContains(t, lead(t.Context(), run, rankZero("only", nil)), "its share of the judge's 5 calls")
	require.Contains(t, follower.failure(t), "its share")
	require.EqualValues(t, 5, calls.Load())

	require.NoError(t, run.Amend([]string{"device=cpu"}))
	require.ErrorContains(t, resume(t, run).err, "used its 5 calls")
	require.EqualValues(t, 5, calls.Load())
}

func TestALetterKeepsWeightsOfZeroAndTheMarksOfErrors(t *testing.T) {
	carried := func(l letter) letter {
		message, err := l.encode()
		require.NoError(t, err)
		l, err = decodeLetter(message)
		require.NoError(t, err)
		return l
	}
	messages := []chat.Message{{Role: "assistant", Content: "\xff", Weight: new(0)}, {Role: "user"}}
	play := letter{Order: playOrder{Tasks: []rollout.Task{{Example: data.Example{Messages: messages}, Seeds: []uint64{0}}}}}
	require.Equal(t, play, carried(play))
	require.Zero(t, *messages[0].Weight)

	groups := carried(letter{Report: [][]rollout.Rollout{{
		{Outcome: rollout.Outcome{Messages: messages, Score: &reward.Score{}}},
		{Outcome: rollout.Outcome{Err: fmt.Errorf("judge: %w", failure.Rejected("judge_error", errors.New("401")))}},
	}}}).Report.([][]rollout.Rollout)
	require.Equal(t, rollout.Outcome{Messages: messages, Score: &reward.Score{}}, groups[0][0].Outcome, "a reward of 0 is no failure")
	require.EqualError(t, groups[0][1].Err, "judge: 401")
	require.ErrorIs(t, rejection(groups), errOutage)
	require.ErrorIs(t, carried(letter{Err: portable(context.Canceled)}).Err, context.Canceled)
	require.True(t, usage.Is(carried(letter{Err: portable(usage.Errorf("bad"))}).Err))
}

// gob drops an unexported field, takes a pointer to zero for nil, and refuses an unregistered value, each only in a run of several processes.
func TestAllThatALetterHoldsCanTravel(t *testing.T) {
	converted := map[string]bool{"Weight": true, "Err": true}
	seen := map[reflect.Type]bool{}
	var walk func(path string, v reflect.Type)
	walk = func(path string, v reflect.Type) {
		switch v.Kind() {
		case reflect.Slice, reflect.Array, reflect.Map:
			walk(path, v.Elem())
		case reflect.Pointer:
			require.Equal(t, reflect.Struct, v.Elem().Kind(), path)
			walk(path, v.Elem())
		case reflect.Struct:
			if seen[v] {
				return
			}
			seen[v] = true
			for field := range v.Fields() {
				require.True(t, field.IsExported(), "%s.%s", path, field.Name)
				if !converted[field.Name] {
					walk(path+"."+field.Name, field.Type)
				}
			}
		case reflect.Interface, reflect.Func, reflect.Chan:
			require.Fail(t, "gob cannot carry it", path)
		}
	}
	seen[reflect.TypeFor[lora.Adapter]()] = true // each rank reads its own
	for _, value := range enclosures {
		walk(fmt.Sprintf("%T", value), reflect.TypeOf(value))
	}
}
