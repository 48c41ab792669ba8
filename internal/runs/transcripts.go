package runs

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// Siblings share their prompt, row and tools, and much of their wording, so a step's transcripts are compressed
// together, in packs of neighbours. A pack is a zstd frame with a line of JSON for each part of each transcript.
// The trigger lets whatever deletes a step's rollouts take their packs too.
const transcriptsTable = `
CREATE TABLE transcripts (mode TEXT NOT NULL, step INTEGER NOT NULL, first INTEGER NOT NULL, pack BLOB NOT NULL, PRIMARY KEY (mode, step, first));
CREATE TRIGGER drop_transcripts AFTER DELETE ON rollouts BEGIN
	DELETE FROM transcripts WHERE mode = old.mode AND step = old.step AND first = old.position;
END`

// packBytes is the text at which a pack is closed. To read one transcript is to unpack that much.
const packBytes = 128 << 10

// Constant options cannot fail. The decoder's limit keeps a damaged header from asking for all memory.
var (
	packer, _   = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	unpacker, _ = zstd.NewReader(nil, zstd.WithDecoderMaxMemory(1<<30))
)

const transcriptParts = 4

func (o *Rollout) transcript() [transcriptParts]any {
	return [...]any{&o.Messages, &o.Row, &o.Tools, &o.Notes}
}

// insertTranscripts returns the statements that store the packs of a step.
func insertTranscripts(s Step) (inserts []statement, err error) {
	var text bytes.Buffer
	lines, first := json.NewEncoder(&text), 0
	for position := range s.Rollouts {
		for _, part := range s.Rollouts[position].transcript() {
			if err := lines.Encode(part); err != nil {
				return nil, fmt.Errorf("cannot store rollout %s: %w", rolloutID(s, position), err)
			}
		}
		if text.Len() >= packBytes || position == len(s.Rollouts)-1 {
			inserts = append(inserts, exec("INSERT INTO transcripts VALUES (?, ?, ?, ?)", s.Mode, s.Step, first, packer.EncodeAll(text.Bytes(), nil)))
			first = position + 1
			text.Reset()
		}
	}
	return inserts, nil
}

// readTranscript completes a listed rollout. Version 1 of the store kept the parts in the rollout's own row, where they stay.
func readTranscript(tx *sql.Tx, o *Rollout) error {
	parts := make([][]byte, transcriptParts)
	err := tx.QueryRow("SELECT messages, example, tools, notes FROM rollouts WHERE id = ?", o.ID).Scan(&parts[0], &parts[1], &parts[2], &parts[3])
	if err == nil && len(parts[0]) == 0 {
		parts, err = unpack(tx, o.ID)
	}
	for i, part := range o.transcript() {
		if err == nil {
			err = json.Unmarshal(parts[i], part)
		}
	}
	if err != nil {
		return fmt.Errorf("the transcript of rollout %s: %w", o.ID, err)
	}
	return nil
}

func unpack(tx *sql.Tx, id string) ([][]byte, error) {
	var place int
	var pack []byte
	err := tx.QueryRow(`SELECT position - first, pack FROM rollouts JOIN transcripts USING (mode, step)
		WHERE id = ? AND first <= position ORDER BY first DESC LIMIT 1`, id).Scan(&place, &pack)
	if err != nil {
		return nil, err
	}
	text, err := unpacker.DecodeAll(pack, nil)
	lines := slices.Collect(bytes.Lines(text))
	if err != nil || len(lines) < (place+1)*transcriptParts {
		return nil, errors.Join(fmt.Errorf("it is damaged; %s", storeRemedy), err)
	}
	return lines[place*transcriptParts:], nil
}

// rewriteTranscripts passes the JSON of every transcript in a store of any version through change, which must keep
// its lines. The old text stays in the file's free pages until a VACUUM.
func rewriteTranscripts(db *sql.DB, change func(string) string) error {
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it does nothing after a commit
	version, err := versionOf(tx, "the store")
	for _, column := range []string{"messages", "example", "tools", "notes"} {
		if err == nil {
			err = rewriteColumn(tx, "rollouts", column, func(old []byte) (any, error) {
				if text := change(string(old)); text != string(old) {
					return text, nil
				}
				return nil, nil
			})
		}
	}
	if err == nil && version > 1 {
		err = rewriteColumn(tx, "transcripts", "pack", func(pack []byte) (any, error) {
			old, err := unpacker.DecodeAll(pack, nil)
			if text := change(string(old)); text != string(old) {
				return packer.EncodeAll([]byte(text), nil), err
			}
			return nil, err
		})
	}
	if err != nil {
		return err
	}
	return tx.Commit()
}

// rewriteColumn replaces each value that is not empty by what change returns for it, unless that is nil.
func rewriteColumn(tx *sql.Tx, table, column string, change func([]byte) (any, error)) error {
	return eachRow(tx, func(rows *sql.Rows) error {
		var id int64
		var old []byte
		if err := rows.Scan(&id, &old); err != nil {
			return err
		}
		value, err := change(old)
		if err == nil && value != nil {
			_, err = tx.Exec(fmt.Sprintf("UPDATE %s SET %s = ? WHERE rowid = ?", table, column), value, id)
		}
		return err
	}, fmt.Sprintf("SELECT rowid, %s FROM %s WHERE length(%[1]s) > 0", column, table))
}
