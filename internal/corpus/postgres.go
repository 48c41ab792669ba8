package corpus

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"hone/internal/usage"
)

const (
	postgresPage    = 500
	postgresTimeout = 2 * time.Minute
	// maxIndexedDimensions is the longest vector that pgvector indexes.
	maxIndexedDimensions = 2000
)

var distances = map[string]struct{ operator, indexClass string }{
	"cosine":        {"<=>", "vector_cosine_ops"},
	"l2":            {"<->", "vector_l2_ops"},
	"inner_product": {"<#>", "vector_ip_ops"},
}

// postgres quotes every name that the config gives, and passes every value as a parameter.
type postgres struct {
	config Config
	pool   *pgxpool.Pool
	// Pieces of SQL. connect sets the last two.
	table, id, vector, language string
	selection                   string // SELECT id, text, source FROM table
	lexemes                     string // the tsvector of a row
}

func newPostgres(c Config, address string) (*postgres, error) {
	settings, err := pgxpool.ParseConfig(address)
	if err != nil { // its message may quote the password
		return nil, usage.Errorf("the address in corpus.url or corpus.url_env must look like postgres://USER:PASSWORD@HOST:5432/DATABASE")
	}
	// Nothing is prepared, which suits poolers, and each parameter takes the type of its column.
	settings.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	settings.ConnConfig.ConnectTimeout = cmp.Or(settings.ConnConfig.ConnectTimeout, 15*time.Second)
	pool, err := pgxpool.NewWithConfig(context.Background(), settings)
	return &postgres{
		config:   c,
		pool:     pool,
		table:    pgx.Identifier(strings.SplitN(c.Table, ".", 2)).Sanitize(),
		id:       identifier(c.idColumn()),
		vector:   identifier(cmp.Or(c.VectorColumn, "embedding")),
		language: literal(cmp.Or(c.Language, "english")),
	}, err
}

func identifier(name string) string { return pgx.Identifier{name}.Sanitize() }

func literal(text string) string {
	return "E'" + strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(text) + "'"
}

func postgresCode(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

func refusesLogin(err error) bool { return strings.HasPrefix(postgresCode(err), "28") }

// read runs do in a transaction that the server keeps from writing.
func (p *postgres) read(ctx context.Context, do func(context.Context, pgx.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, postgresTimeout)
	defer cancel()
	return pgx.BeginTxFunc(ctx, p.pool, pgx.TxOptions{AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error { return do(ctx, tx) })
}

func (p *postgres) connect(ctx context.Context) error {
	c := p.config
	var columns []string
	err := p.read(ctx, func(ctx context.Context, tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, "SELECT * FROM "+p.table+" LIMIT 0") // rows has the error
		for _, field := range rows.FieldDescriptions() {
			columns = append(columns, field.Name)
		}
		rows.Close()
		return rows.Err()
	})
	const undefinedTable = "42P01"
	if postgresCode(err) == undefinedTable {
		return fmt.Errorf("the table %s %w", p.table, errAbsent)
	} else if err != nil {
		return err
	}
	vector := ""
	if c.mode() != modeKeyword {
		vector = cmp.Or(c.VectorColumn, "embedding")
	}
	for _, needed := range [][2]string{{"id_column", c.idColumn()}, {"vector_column", vector}, {"tsvector_column", c.TSVectorColumn}} {
		if needed[1] != "" && !slices.Contains(columns, needed[1]) {
			return noColumn(needed[0], needed[1], columns)
		}
	}
	text, source := textOf(c.textColumn(), columns), textOf(c.sourceColumn(), columns)
	if text == "" {
		return noColumn("text_column", c.textColumn(), columns)
	} else if source == "" && c.SourceColumn != "" {
		return noColumn("source_column", c.SourceColumn, columns)
	}
	p.selection = fmt.Sprintf("SELECT t.%s::text, %s, coalesce(%s, '') FROM %s t WHERE t.%[1]s IS NOT NULL AND %[2]s IS NOT NULL",
		p.id, text, cmp.Or(source, "NULL"), p.table)
	if p.lexemes = fmt.Sprintf("to_tsvector(%s, %s)", p.language, text); c.TSVectorColumn != "" {
		p.lexemes = "t." + identifier(c.TSVectorColumn)
	}
	return nil
}

// textOf returns the SQL for a column, or for a key of a JSON column, or "" if there is none.
func textOf(name string, columns []string) string {
	switch column := columnOf(name, columns); column {
	case "":
		return ""
	case name:
		return "t." + identifier(name) + "::text"
	default:
		return fmt.Sprintf("(t.%s ->> %s)", identifier(column), literal(name[len(column)+1:]))
	}
}

// records runs the selection with more clauses, after a statement of settings if there is one.
func (p *postgres) records(ctx context.Context, settings, clauses string, args ...any) (records []record, err error) {
	err = p.read(ctx, func(ctx context.Context, tx pgx.Tx) error {
		if settings != "" {
			if _, err := tx.Exec(ctx, settings); err != nil {
				return err
			}
		}
		rows, _ := tx.Query(ctx, p.selection+clauses, args...) // rows has the error
		var chunk Chunk
		_, err := pgx.ForEachRow(rows, []any{&chunk.ID, &chunk.Text, &chunk.Source}, func() error {
			records = append(records, record{chunk.ID, p.config.fieldsOf(chunk)})
			return nil
		})
		return err
	})
	return records, err
}

func (p *postgres) scan(ctx context.Context, visit func([]record) bool) error {
	// Each page reads one row more, which starts the next: a repeated id is then always seen.
	order := fmt.Sprintf(" ORDER BY t.%s LIMIT %d", p.id, postgresPage+1)
	page, err := p.records(ctx, "", order)
	for ; err == nil; page, err = p.records(ctx, "", " AND t."+p.id+" >= $1"+order, page[postgresPage].id) {
		for i := 1; i < len(page); i++ {
			if page[i].id == page[i-1].id {
				return usage.Errorf("two rows have the id %q; name a unique column in corpus.id_column", page[i].id)
			}
		}
		if !visit(page[:min(len(page), postgresPage)]) || len(page) <= postgresPage {
			break
		}
	}
	return err
}

func (p *postgres) byText(ctx context.Context, query string, limit int) ([]record, error) {
	// plainto_tsquery takes plain text, but wants every word, and a question has many that its answer lacks.
	anyWord := fmt.Sprintf("(SELECT replace(plainto_tsquery(%s, $1)::text, ' & ', ' | ')::tsquery)", p.language)
	return p.records(ctx, "", fmt.Sprintf(" AND %s @@ %s ORDER BY ts_rank(%[1]s, %[2]s) DESC, t.%s LIMIT %d", p.lexemes, anyWord, p.id, limit), query)
}

func (p *postgres) byVector(ctx context.Context, vector []float32, limit int) ([]record, error) {
	// An HNSW index yields no more rows than its search keeps.
	settings := fmt.Sprintf("SELECT set_config('hnsw.ef_search', greatest(%d, nullif(current_setting('hnsw.ef_search', true), '')::int)::text, true)", max(limit, 40))
	operator := distances[cmp.Or(p.config.Distance, "cosine")].operator
	return p.records(ctx, settings, fmt.Sprintf(" AND t.%s IS NOT NULL ORDER BY t.%[1]s %s $1 LIMIT %d", p.vector, operator, limit), vectorText(vector))
}

func vectorText(vector []float32) string {
	text, _ := json.Marshal(vector) // it came from JSON, so it is finite
	return string(text)
}

func (p *postgres) create(ctx context.Context, dimensions int) error {
	c := p.config
	text := identifier(c.textColumn())
	statements := []string{fmt.Sprintf("CREATE TABLE %s (%s text PRIMARY KEY, %s text NOT NULL, %s text NOT NULL)", p.table, p.id, text, identifier(c.sourceColumn()))}
	lexemes := fmt.Sprintf("to_tsvector(%s, %s)", p.language, text)
	if c.TSVectorColumn != "" {
		statements = append(statements, fmt.Sprintf("ALTER TABLE %s ADD %s tsvector GENERATED ALWAYS AS (%s) STORED", p.table, identifier(c.TSVectorColumn), lexemes))
		lexemes = identifier(c.TSVectorColumn)
	}
	statements = append(statements, fmt.Sprintf("CREATE INDEX ON %s USING gin (%s)", p.table, lexemes))
	if dimensions > 0 {
		statements = append(statements, "CREATE EXTENSION IF NOT EXISTS vector", fmt.Sprintf("ALTER TABLE %s ADD %s vector(%d)", p.table, p.vector, dimensions))
	}
	if dimensions > 0 && dimensions <= maxIndexedDimensions {
		statements = append(statements, fmt.Sprintf("CREATE INDEX ON %s USING hnsw (%s %s)", p.table, p.vector, distances[cmp.Or(c.Distance, "cosine")].indexClass))
	}
	_, err := p.pool.Exec(ctx, strings.Join(statements, "; ")) // one transaction
	return err
}

func (p *postgres) put(ctx context.Context, chunks []Chunk, vectors [][]float32) error {
	columns, values := []string{p.id, identifier(p.config.textColumn()), identifier(p.config.sourceColumn())}, "$1, $2, $3"
	if vectors != nil {
		columns, values = append(columns, p.vector), values+", $4"
	}
	statement := fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s) ON CONFLICT (%s) DO UPDATE SET (%s) = (excluded.%s)",
		p.table, strings.Join(columns, ", "), values, p.id, strings.Join(columns[1:], ", "), strings.Join(columns[1:], ", excluded."))
	var batch pgx.Batch
	for i, chunk := range chunks {
		args := []any{chunk.ID, chunk.Text, chunk.Source}
		if vectors != nil {
			args = append(args, vectorText(vectors[i]))
		}
		batch.Queue(statement, args...)
	}
	return p.pool.SendBatch(ctx, &batch).Close()
}

func (p *postgres) close() error {
	p.pool.Close()
	return nil
}
