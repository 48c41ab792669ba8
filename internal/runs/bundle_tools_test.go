package runs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
)

func TestBundleHoldsAnMCPServerButNotItsInterpreter(t *testing.T) {
	newHome(t)
	config := fixture.GRPOConfig + "[[tool]]\nkind = 'mcp'\ncommand = ['venv/bin/python', 'server.py', '--db', 'books.db', '.env']\n[[reward]]\nkind = 'match'\n"
	path := fixture.Project(t, config, "server.py", "import shelves", "shelves.py", "", "books.db", "", "venv/bin/python", "", ".env", "")
	require.ElementsMatch(t, []string{"server.py", "shelves.py", "books.db", "train.jsonl"}, bundled(t, path))
	r, err := Create(mustLoad(t, path))
	require.NoError(t, err)
	dir := filepath.Dir(path)
	require.Equal(t, []string{dir + "/venv/bin/python", "server.py", "--db", "books.db", dir + "/.env"}, r.Config().Tools[0].Command)
}

func TestBundleHoldsAHarborTaskWhole(t *testing.T) {
	newHome(t)
	path := fixture.Project(t, "method = 'grpo'\n[env]\nharbor = 'tasks'\n", "tasks/a/task.toml", "", "tasks/a/environment/.hidden", "", "tasks/.env", "")
	require.NoError(t, os.Mkdir(filepath.Join(filepath.Dir(path), "tasks/a/environment/empty"), 0o755))
	require.ElementsMatch(t, []string{"tasks/a/task.toml", "tasks/a/environment/.hidden"}, bundled(t, path))
	r, err := Create(mustLoad(t, path))
	require.NoError(t, err)
	require.DirExists(t, filepath.Join(r.Config().Env.Harbor, "a/environment/empty"))
}
