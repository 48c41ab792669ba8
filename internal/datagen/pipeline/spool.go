package pipeline

import (
	"bufio"
	"io"
	"os"
	"slices"
	"sync"
)

// Spool is a list of records on disk. Its file has no name, so that even a killed job leaves nothing.
// Many may read it at once, while none adds.
type Spool struct {
	file     *os.File
	writer   *bufio.Writer
	flushing sync.Mutex
	starts   []int64 // of each record, and then the end of the last
}

// NewSpool returns an empty spool that lasts as long as the job. It lies in the
// output folder, because the temporary folder is often held in memory.
func (j *Job) NewSpool() (*Spool, error) {
	f, err := os.CreateTemp(j.Dir, ".spool-")
	if err != nil {
		return nil, err
	}
	j.closers = append(j.closers, func() { _ = f.Close() })
	return &Spool{file: f, writer: bufio.NewWriterSize(f, 1<<20), starts: []int64{0}}, os.Remove(f.Name())
}

// Len counts the records.
func (s *Spool) Len() int { return len(s.starts) - 1 }

// Add appends a record.
func (s *Spool) Add(record []byte) error {
	s.starts = append(s.starts, s.starts[s.Len()]+int64(len(record)))
	_, err := s.writer.Write(record)
	return err
}

func (s *Spool) flush() error {
	s.flushing.Lock()
	defer s.flushing.Unlock()
	return s.writer.Flush()
}

// Get reads one record.
func (s *Spool) Get(i int) ([]byte, error) {
	if err := s.flush(); err != nil {
		return nil, err
	}
	record := make([]byte, s.starts[i+1]-s.starts[i])
	_, err := s.file.ReadAt(record, s.starts[i])
	return record, err
}

// Each visits the records in order. A record's bytes last only for its visit.
func (s *Spool) Each(visit func(i int, record []byte) error) error {
	if err := s.flush(); err != nil {
		return err
	}
	r := bufio.NewReaderSize(io.NewSectionReader(s.file, 0, s.starts[s.Len()]), 1<<20)
	var record []byte
	for i := range s.Len() {
		size := int(s.starts[i+1] - s.starts[i])
		record = slices.Grow(record[:0], size+1)[:size]
		if _, err := io.ReadFull(r, record); err != nil {
			return err
		}
		if err := visit(i, record); err != nil {
			return err
		}
	}
	return nil
}
