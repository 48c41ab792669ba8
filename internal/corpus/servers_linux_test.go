package corpus

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/failure"
	"hone/internal/testkit/fixture"
	"hone/internal/web"
)

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

// start runs a server until the test ends or stop is called, and waits until it is ready.
func start(t *testing.T, cmd *exec.Cmd, signal os.Signal, ready func() error) (stop func()) {
	var log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &log, &log
	require.NoError(t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Signal(signal)
		_ = cmd.Wait()
	}
	t.Cleanup(stop)
	if !assert.Eventually(t, func() bool { return ready() == nil }, time.Minute, 50*time.Millisecond) {
		stop()
		t.Fatalf("%s did not start: %s", cmd, &log)
	}
	return stop
}

// postgresCommand gives root another user id, in a namespace of its own, since Postgres will not run as root.
func postgresCommand(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	if os.Getuid() == 0 {
		const nobody = 65534
		ids := []syscall.SysProcIDMap{{ContainerID: nobody, HostID: 0, Size: 1}}
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: ids, GidMappings: ids}
	}
	return cmd
}

func TestRealPostgres(t *testing.T) {
	bin, dir := filepath.Join(fixture.Tool(t, "stores", "postgres"), "bin"), filepath.Join(t.TempDir(), "db")
	t.Parallel()
	out, err := postgresCommand(bin+"/initdb", "-D", dir, "-U", "owner", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync").CombinedOutput()
	require.NoError(t, err, string(out))
	port := freePort(t) // only now, or another program has long enough to take it
	address := func(user string) string { return "postgres://" + user + "@127.0.0.1:" + port + "/postgres" }
	var db *pgx.Conn
	stop := start(t, postgresCommand(bin+"/postgres", "-D", dir, "-F", "-h", "127.0.0.1", "-p", port, "-k", ""), os.Interrupt, func() (err error) {
		db, err = pgx.Connect(t.Context(), address("owner"))
		return err
	})
	run := func(statements string) {
		_, err := db.Exec(t.Context(), statements)
		require.NoError(t, err)
	}

	run(`CREATE SCHEMA shop; CREATE TABLE shop."Help ""Pages""" ("No" bigint PRIMARY KEY, "Body %s" text, meta jsonb);
		INSERT INTO shop."Help ""Pages""" SELECT n, 'Seite ' || n, NULL FROM generate_series(3, 1002) n;
		INSERT INTO shop."Help ""Pages""" VALUES (1, 'Helme in fünf Größen', '{"it''s": "a.md"}'), (2, NULL, NULL);
		CREATE USER reader; GRANT USAGE ON SCHEMA shop TO reader; GRANT SELECT ON ALL TABLES IN SCHEMA shop TO reader`)
	own := Config{Kind: "postgres", URL: address("reader"), Table: `shop.Help "Pages"`, IDColumn: "No", TextColumn: "Body %s", SourceColumn: "meta.it's", Language: "german"}
	t.Run("a user's table, before pgvector is installed", func(t *testing.T) {
		c := open(t, own)
		chunks := all(t, c)
		require.Len(t, chunks, 1001)
		assert.Equal(t, []Chunk{{"1", "a.md", "Helme in fünf Größen"}, {"1002", "1002", "Seite 1002"}}, []Chunk{chunks[0], chunks[1000]})
		assert.Equal(t, []string{"1"}, search(t, c, "Gibt es einen Helm?", 5))
		queriesAreText(t, c)
	})
	t.Run("a load without embeddings", func(t *testing.T) {
		config := Config{Kind: "postgres", URL: address("owner"), Table: "words", TSVectorColumn: "lexemes"}
		_, err := Load(t.Context(), config, shop()[:5], false, func(int) {})
		require.NoError(t, err)
		assert.Equal(t, []string{"gear#1"}, search(t, open(t, config), "helmet", 5))
	})
	t.Run("pgvector", func(t *testing.T) { exercise(t, Config{Kind: "postgres", URL: address("owner"), Table: "chunks"}) })
	t.Run("distances", func(t *testing.T) {
		v := meaning("bell")
		run(fmt.Sprintf(`CREATE TABLE scaled (id text, text text, v halfvec(2)); INSERT INTO scaled VALUES
			('cosine', 'x', '[%v,%v]'), ('l2', 'x', '[%v,%v]'), ('inner_product', 'x', '[%v,%v]'), ('none', 'x', NULL)`, v[0]/2, v[1]/2, v[0]+0.2, v[1], 9*v[0]+2, 9*v[1]))
		for distance := range distances {
			config, _ := withEmbeddings(t, Config{Kind: "postgres", URL: address("owner"), Table: "scaled", Mode: "vector", VectorColumn: "v", Distance: distance})
			assert.Equal(t, []string{distance}, search(t, open(t, config), "bell", 1))
		}
	})
	t.Run("reading cannot write", func(t *testing.T) {
		run(`CREATE SEQUENCE counter; CREATE VIEW counting AS SELECT nextval('counter') AS id, 'bell' AS text`)
		_, err := open(t, Config{Kind: "postgres", URL: address("owner"), Table: "counting"}).Search(t.Context(), "bell", 1)
		assert.ErrorContains(t, err, "read-only transaction")
	})
	t.Run("repeated ids", func(t *testing.T) {
		for _, err := range open(t, Config{Kind: "postgres", URL: address("owner"), Table: "chunks", IDColumn: "source"}).Chunks(t.Context()) {
			require.ErrorContains(t, err, `two rows have the id "gear.md"`)
		}
	})

	_, err = Open(t.Context(), Config{Kind: "postgres", URL: address("stranger"), Table: "chunks"})
	assert.True(t, failure.IsRejected(err), err)
	c := open(t, own)
	stop()
	_, err = c.Search(t.Context(), "Helm", 1)
	assert.Equal(t, "tool_error", failure.Reason(err))
	assert.False(t, failure.IsRejected(err))
}

func TestRealChroma(t *testing.T) {
	packages := fixture.Tool(t, "stores", "chroma")
	t.Parallel()
	port := freePort(t)
	// This is all that the package's chroma command does.
	cmd := exec.Command("python3", "-c", "import sys, chromadb_rust_bindings as chroma; chroma.cli(sys.argv)", "run", "--host", "127.0.0.1", "--port", port, "--path", "db")
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), "PYTHONPATH="+packages, "ANONYMIZED_TELEMETRY=False")
	config := Config{Kind: "chroma", URL: "http://127.0.0.1:" + port, Collection: "chunks"}
	start(t, cmd, os.Kill, func() error {
		return web.Client{Attempts: 1}.Get(t.Context(), config.URL+"/api/v2/heartbeat", new(any))
	})
	exercise(t, config)

	config.Collection = "theirs"
	theirs := newChroma(config, "")
	require.NoError(t, theirs.create(t.Context(), 2))
	require.NoError(t, theirs.call(t.Context(), "add", object{
		"ids": []string{"a", "b", "c"}, "embeddings": [][]float32{{1, 0}, {0, 1}, {1, 1}},
		"documents": []any{"One.", nil, "Three."}, "metadatas": []any{nil, nil, object{"page": 3}},
	}, new(any)))
	config.SourceColumn = "page"
	c := open(t, config)
	assert.Equal(t, []Chunk{{"a", "a", "One."}, {"c", "3", "Three."}}, all(t, c))
	_, err := c.Search(t.Context(), "one", 1)
	assert.ErrorContains(t, err, "corpus.embedding_model is missing")
}
