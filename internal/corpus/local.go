package corpus

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	_ "modernc.org/sqlite" // registers the driver "sqlite"
)

// local holds its chunks in memory, with an FTS5 index whose row ids are their positions.
type local struct {
	config Config
	chunks []Chunk
	db     *sql.DB
}

func (l *local) connect(ctx context.Context) (err error) {
	if l.chunks, _, err = Read(ctx, l.config); err != nil {
		return err
	}
	if l.db, err = sql.Open("sqlite", ":memory:"); err != nil {
		return err
	}
	l.db.SetMaxOpenConns(1) // each connection would have a database of its own
	_, err = l.db.Exec(`CREATE VIRTUAL TABLE chunks USING fts5(words, content='',
		tokenize="porter unicode61 remove_diacritics 2 categories 'L* N* M*'"); BEGIN`)
	if err != nil {
		return err
	}
	for i, chunk := range l.chunks {
		_, err := l.db.ExecContext(ctx, `INSERT INTO chunks(rowid, words) VALUES (?, ?)`, i, strings.Join(words(chunk.Text), " "))
		if err != nil {
			return err
		}
	}
	_, err = l.db.Exec(`COMMIT`)
	return err
}

func (l *local) record(i int) record { return record{l.chunks[i].ID, l.config.fieldsOf(l.chunks[i])} }

func (l *local) scan(ctx context.Context, visit func([]record) bool) error {
	for i := range l.chunks {
		if err := ctx.Err(); err != nil || !visit([]record{l.record(i)}) {
			return err
		}
	}
	return nil
}

func (l *local) byText(ctx context.Context, query string, limit int) ([]record, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// Words hold no quotes, so each is one FTS5 string. The query takes no
	// context: an interrupted connection is dropped, and the index with it.
	match := `"` + strings.Join(queryWords(query), `" OR "`) + `"`
	rows, err := l.db.Query(`SELECT rowid FROM chunks WHERE chunks MATCH ? ORDER BY bm25(chunks), rowid LIMIT ?`, match, limit)
	if err != nil {
		return nil, err
	}
	var found []record
	for rows.Next() {
		var i int
		if err := rows.Scan(&i); err != nil {
			return nil, errors.Join(err, rows.Close())
		}
		found = append(found, l.record(i))
	}
	return found, rows.Err()
}

func (l *local) close() error {
	if l.db == nil {
		return nil
	}
	return l.db.Close()
}
