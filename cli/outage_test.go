package cli

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/honetest"
)

// The judge is a mock.
func TestStatusNamesAnOutageAndARejectedKeyStopsTheRun(t *testing.T) {
	var status atomic.Int32
	status.Store(http.StatusOK)
	judge := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(int(status.Load()))
		_, _ = io.WriteString(w, `{"choices": [{"message": {"content": "{\"reasoning\": \"It will do.\", \"score\": 1}"}}]}`)
	}))
	defer judge.Close()
	u := honetest.Self(t).WithProject("grpo")
	u.Write("config.toml", "name = 'judged'\n"+honetest.Configs["grpo"]+
		"[[reward]]\nkind = 'judge'\nrubric = 'Be kind.'\nmodel = 'mock'\nbase_url = '"+judge.URL+"'\n[[tool]]\nkind = 'calculator'")
	p := startUntil(u, "step 1/", "train", "config.toml", "--json", "--set", "train.max_steps=100000", "--set", "train.eval_interval=100000")

	status.Store(http.StatusNotFound)
	for deadline := time.Now().Add(honetest.Patience); ; {
		if text, _ := u.Hone(0, "runs", "status", "judged"); strings.Contains(text, "retrying through an outage") {
			require.Contains(t, text, "404")
			break
		}
		require.True(t, time.Now().Before(deadline))
	}
	status.Store(http.StatusUnauthorized)
	require.Equal(t, 1, p.wait())
	run := honetest.Decode[honetest.Run](u, p.stdout.String())
	require.Equal(t, "stopped", run.Status)
	require.Contains(t, run.Error, "401")
	require.NotEmpty(t, run.Adapter)

	text, _ := u.Hone(0, "runs", "rollout", "judged", "train-1-0")
	require.Contains(t, text, "note on judge:\n  It will do.")
	require.Contains(t, text, `"name":"calculator"`)
	text, _ = u.Hone(0, "runs", "rollouts", "judged", "--step", strconv.Itoa(run.Step+1))
	require.Regexp(t, `judge_error +none .*404`, text)
}
