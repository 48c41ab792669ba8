package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"hone/model/chat"
	"hone/model/randmodel"
)

// tinyModel has both kinds of layer, and one narrow head of attention, whose time grows with the square of a row.
const tinyModel = `{"model_type": "qwen3_5_text", "vocab_size": 896, "tie_word_embeddings": true, "max_position_embeddings": 262144,
	"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 4, "full_attention_interval": 4, "rms_norm_eps": 1e-6,
	"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 32, "rope_theta": 1e7, "partial_rotary_factor": 0.25,
	"linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
	"linear_conv_kernel_dim": 4, "eos_token_id": 840}`

const (
	tokenizerFolder = "testdata/fixtures/qwen3_5/model"
	mebibyte        = 1 << 20
)

// project is a folder with a model, in which runs take place.
type project struct {
	hone, dir string
	format    *chat.Format
}

func newProject(hone, dir string) (*project, error) {
	model := filepath.Join(dir, "model")
	if err := os.Mkdir(model, 0o755); err != nil {
		return nil, err
	}
	if err := randmodel.Write(model, []byte(tinyModel), 1); err != nil {
		return nil, err
	}
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json", "chat_template.jinja"} {
		text, err := os.ReadFile(filepath.Join(tokenizerFolder, name))
		if err != nil {
			return nil, fmt.Errorf("%w; run this from the repository's root", err)
		}
		if err := os.WriteFile(filepath.Join(model, name), text, 0o644); err != nil {
			return nil, err
		}
	}
	format, err := chat.Load(model)
	if err != nil {
		return nil, err
	}
	hone, err = filepath.Abs(hone)
	return &project{hone, dir, format}, err
}

// writeRows writes rows that differ from their first word on. Each digit is one token.
func (p *project) writeRows(s size) error {
	const question = "%07d"
	sample, err := p.format.Sequences(chat.Conversation{
		Messages: []chat.Message{{Role: "user", Content: fmt.Sprintf(question, 0)}, {Role: "assistant", Content: "1"}},
	})
	if err != nil {
		return err
	}
	digits := s.tokens - len(sample[0].IDs) + 1
	answer := strings.Repeat("0123456789", digits/10+1)[:digits]
	file, err := os.Create(filepath.Join(p.dir, "train.jsonl"))
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	for row := range s.rows {
		_, _ = fmt.Fprintf(out, `{"messages": [{"role": "user", "content": "`+question+`"}, {"role": "assistant", "content": "%s"}]}`+"\n", row, answer)
	}
	return errors.Join(out.Flush(), file.Close())
}

// measurement is of a whole process, from its start to its exit. Memory is in MiB.
type measurement struct{ seconds, cpuSeconds, planned, peak float64 }

var plannedLine = regexp.MustCompile(`memory: (.+) planned`)

func (p *project) train(s size) (m measurement, err error) {
	config := fmt.Sprintf("method = 'sft'\nmodel = './model'\ndevice = 'cpu'\n[data]\ntrain = 'train.jsonl'\n"+
		"[train]\nmax_context_tokens = %d\nglobal_batch_size = %d\nmax_steps = %d\n", s.tokens, s.batch, s.steps)
	if err := errors.Join(p.writeRows(s), os.WriteFile(filepath.Join(p.dir, "config.toml"), []byte(config), 0o644)); err != nil {
		return m, err
	}
	command := exec.Command(p.hone, "train", "config.toml")
	command.Dir, command.Env = p.dir, append(os.Environ(), "HONE_HOME="+filepath.Join(p.dir, "home"))
	start := time.Now()
	output, err := command.CombinedOutput()
	m.seconds = time.Since(start).Seconds()
	if err != nil {
		return m, fmt.Errorf("%s: %w\n%s", command, err, output)
	}
	m.cpuSeconds = (command.ProcessState.UserTime() + command.ProcessState.SystemTime()).Seconds()
	match := plannedLine.FindSubmatch(output)
	if match == nil {
		return m, fmt.Errorf("%s printed no plan:\n%s", command, output)
	}
	planned, err := humanize.ParseBytes(string(match[1]))
	m.planned, m.peak = float64(planned)/mebibyte, float64(command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/mebibyte
	if runtime.GOOS == "linux" { // which counts in KiB
		m.peak *= 1024
	}
	return m, err
}
