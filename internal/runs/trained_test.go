package runs

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/config"
	"hone/internal/testkit/fixture"
	"hone/internal/usage"
)

// storedRun is a run whose step 1 is the hybrid fixture's adapter, which lists its modules as earlier releases did.
func storedRun(t *testing.T, path string, sets ...string) *Run {
	r, err := Create(mustLoad(t, path, sets...))
	require.NoError(t, err)
	require.NoError(t, os.CopyFS(r.stepDir(adaptersDir, 1), os.DirFS(fixture.Path("qwen3_5", "adapter"))))
	return r
}

const plainGRPO = "method = 'grpo'\nmodel = 'Qwen/Qwen3.5-4B'\n[data]\ntrain = 'train.jsonl'\n[[reward]]\nkind = 'match'\n"

func TestAConfigWithoutAModeFollowsItsAdapters(t *testing.T) {
	path := fixture.Project(t, plainGRPO)
	thinker, other := storedRun(t, path, "thinking=true").ID(), storedRun(t, path).ID()

	c := mustLoad(t, path, "adapter="+thinker)
	require.True(t, c.Thinking)
	require.Equal(t, 4096, c.Train.MaxNewTokens)
	require.False(t, mustLoad(t, path, "adapter="+thinker, "thinking=false").Thinking)
	require.False(t, mustLoad(t, path, "adapter="+other).Thinking)

	c, err := config.LoadForEval(path, []string{"eval.model.mine.adapter=" + thinker}, Stored{})
	require.NoError(t, err)
	require.True(t, c.Thinking)
	_, err = config.LoadForEval(path, nil, Stored{}, thinker, other)
	require.ErrorContains(t, err, thinker+" was trained with thinking on, and "+other+" with it off")
	_, err = config.LoadForEval(path, []string{"thinking=false"}, Stored{}, thinker, other)
	require.NoError(t, err)
}

func TestADownloadOfAStoredAdapterHasTodaysConfig(t *testing.T) {
	d, err := storedRun(t, fixture.Project(t, plainGRPO)).Download()
	require.NoError(t, err)
	var packed bytes.Buffer
	require.NoError(t, d.Pack(&packed))
	dir := t.TempDir()
	require.NoError(t, d.Copy(dir))

	files := map[string]string{}
	for in := tar.NewReader(&packed); ; {
		header, err := in.Next()
		if err == io.EOF {
			break
		}
		require.NoError(t, err)
		require.NotContains(t, files, header.Name)
		content, err := io.ReadAll(in)
		require.NoError(t, err)
		copied, err := os.ReadFile(filepath.Join(dir, header.Name))
		require.NoError(t, err)
		require.Equal(t, copied, content)
		files[header.Name] = string(content)
	}
	stored, err := os.ReadFile(fixture.Path("qwen3_5", "adapter", "adapter_model.safetensors"))
	require.NoError(t, err)
	require.Equal(t, string(stored), files["adapter_model.safetensors"])
	require.Contains(t, files["adapter_config.json"], `"target_modules": "model\\.language_model\\.`)
}

func TestAConfigsAdapterIsAFolderOrARun(t *testing.T) {
	newHome(t)
	path := fixture.Project(t, plainGRPO)
	r := storedRun(t, path)
	require.Equal(t, r.stepDir(adaptersDir, 1), mustLoad(t, path, "adapter="+r.ID()+"@1").Adapter)
	_, err := LoadConfig(path, []string{"adapter=absent"})
	require.ErrorContains(t, err, `there is no folder "absent", and there is no run "absent"`)
	require.True(t, usage.Is(err))
}
