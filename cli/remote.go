package cli

import (
	"compress/gzip"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"hone/api/client"
	"hone/internal/archive"
	"hone/internal/atomicfile"
	"hone/internal/eval/results"
	"hone/internal/runs"
	"hone/internal/usage"
	"hone/internal/validate"
	"hone/internal/web"
)

// remotely gives a command the flag --server.
func (a *app) remotely(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&a.server, "server", os.Getenv(serverVariable), "work on the server at `URL`, with the token in $HONE_TOKEN")
	cmd.Flags().Lookup("server").DefValue = "$" + serverVariable
	return cmd
}

// client returns nil if the command is to work on this machine.
func (a *app) client() (*client.Client, error) {
	if a.server == "" {
		return nil, nil
	}
	if err := web.CheckURL(a.server); err != nil {
		return nil, usage.Errorf("--server or $%s must be an address such as http://127.0.0.1:8700, without a user or a password", serverVariable)
	}
	token := strings.TrimSpace(os.Getenv(tokenVariable))
	if token == "" {
		return nil, usage.Errorf("$%s is not set; set it to the token of the server at %s", tokenVariable, a.server)
	}
	return &client.Client{URL: strings.TrimRight(a.server, "/"), Token: token, Notef: a.console.notef}, nil
}

// posted is a config and the upload that holds its files.
type posted struct {
	Config map[string]any `json:"config,omitempty"`
	Upload string         `json:"upload,omitempty"`
}

// withUpload uploads the inputs of a config for as long as use takes.
func (a *app) withUpload(ctx context.Context, c *client.Client, path string, sets []string, forEval bool, use func(posted) error) error {
	dir, err := os.MkdirTemp("", "hone-upload")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	config, err := runs.Pack(path, sets, dir, forEval)
	if err != nil {
		return err
	}
	body, pipe := io.Pipe()
	defer func() { _ = body.Close() }()
	go func() {
		zipped, _ := gzip.NewWriterLevel(pipe, gzip.BestSpeed) // the level is valid
		pipe.CloseWithError(errors.Join(archive.Pack(zipped, dir), zipped.Close()))
	}()
	a.console.notef("uploading the config's files to %s", c.URL)
	response, err := c.Send(ctx, http.MethodPost, "/v1/uploads", body, "Expect", "100-continue")
	if err != nil {
		return err
	}
	var upload struct{ ID string }
	if err := c.Decode(response, &upload); err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_ = c.Call(ctx, http.MethodDelete, "/v1/uploads/"+upload.ID, nil, nil) // it only takes up space
	}()
	return use(posted{config, upload.ID})
}

func (a *app) trainRemotely(ctx context.Context, c *client.Client, path string, flags launchFlags) error {
	var result outcome
	key := rand.Text()
	err := a.withUpload(ctx, c, path, flags.sets, false, func(p posted) error {
		return c.Persist(ctx, func() error { return c.Call(ctx, http.MethodPost, "/v1/runs", p, &result, "Idempotency-Key", key) })
	})
	if err != nil {
		return err
	}
	return a.attend(ctx, c, result, flags)
}

func (a *app) resumeRemotely(ctx context.Context, c *client.Client, ref string, flags launchFlags) error {
	var result outcome
	if err := c.Call(ctx, http.MethodPost, runPath(ref)+"/resume", map[string][]string{"set": flags.sets}, &result); err != nil {
		return err
	}
	return a.attend(ctx, c, result, flags)
}

// attend follows a run that the server has queued. Unlike here, an interrupt leaves it running: a laptop's lid must not stop it.
func (a *app) attend(ctx context.Context, c *client.Client, result outcome, flags launchFlags) (err error) {
	a.console.notef("run %s is at %s/#/runs/%[1]s", result.ID, c.URL)
	if flags.detach || result.Status == runs.Completed {
		return a.report(&result, nil)
	}
	a.console.notef("run %s goes on if you leave, and `hone stop %[1]s` stops it", result.ID)
	if result.Summary, err = a.watch(ctx, remoteRun{ctx, c, runPath(result.ID)}, result.ResumedFrom == nil); err != nil {
		return err
	}
	if result.Error != "" {
		err = errors.New(result.Error)
	}
	return a.report(&result, err)
}

// validate plays on the server, or with no client on this machine.
func (a *app) validate(ctx context.Context, path string, sets []string, o validate.Options) (report validate.Validation, err error) {
	c, err := a.client()
	switch {
	case err != nil:
		return report, err
	case c == nil:
		return validate.Run(ctx, path, sets, o)
	case o.Remote != nil:
		return report, usage.Errorf(`--base-url plays from this machine; add --server ""`)
	}
	err = a.withUpload(ctx, c, path, sets, false, func(p posted) error {
		return c.Call(ctx, http.MethodPost, "/v1/validate", struct {
			posted
			Examples int `json:"examples"`
			Samples  int `json:"samples,omitempty"`
		}{p, o.Examples, o.Samples}, &report)
	})
	if usage.Is(err) {
		return validate.Validation{Errors: []string{err.Error()}, Warnings: []string{}}, nil
	}
	return report, err
}

// evalRemotely evaluates on the server, and then reads the stored report as the flags want it.
func (a *app) evalRemotely(cmd *cobra.Command, c *client.Client, args []string, f evalFlags) error {
	if slices.ContainsFunc([]string{"adapter", "only", "train-rows", "fresh", "reuse", "csv"}, cmd.Flags().Changed) {
		return usage.Errorf(`on a server, eval takes only --set, --by, --transcripts, --html and --fail-under; --server "" works on this machine`)
	}
	ctx := cmd.Context()
	id, err := a.playRemotely(ctx, c, args, f.options.Sets)
	if err != nil {
		return err
	}
	read := func(transcripts bool) (report results.Report, err error) {
		query := url.Values{"by": f.report.By, "transcripts": {strconv.FormatBool(transcripts)}}
		err = c.Call(ctx, http.MethodGet, "/v1/evals/"+url.PathEscape(id)+"?"+query.Encode(), nil, &report)
		for _, result := range report.Models { // in JSON the results take the place of the eval's own list
			report.Eval.Models = append(report.Eval.Models, result.Model)
		}
		return report, err
	}
	report, err := read(f.report.Transcripts)
	if err != nil {
		return err
	}
	err = a.print(report, func(t *text) { describeEval(t, &report, f.report.Transcripts) })
	if f.html != "" {
		err = errors.Join(err, atomicfile.Write(f.html, func(out io.Writer) error {
			whole, err := read(true)
			if err != nil {
				return err
			}
			return whole.WriteHTML(out)
		}))
	}
	return errors.Join(err, f.verdict(&report))
}

// playRemotely returns the id of the eval that args name, which it plays unless it is a stored one.
func (a *app) playRemotely(ctx context.Context, c *client.Client, args, sets []string) (id string, err error) {
	var stored []results.Eval
	if err := c.Call(ctx, http.MethodGet, "/v1/evals", nil, &stored); err != nil {
		return "", err
	}
	if slices.ContainsFunc(stored, func(e results.Eval) bool { return e.ID == args[0] }) {
		if len(args) > 1 || len(sets) > 0 {
			err = usage.Errorf("%s is a stored eval, which can only be shown; to play again, name its run or config", args[0])
		}
		return args[0], err
	}
	var played struct{ ID string }
	play := func(p posted, run string, sets []string) error {
		a.console.notef("evaluating on %s", c.URL)
		return c.Call(ctx, http.MethodPost, "/v1/evals", struct {
			posted
			Run string   `json:"run,omitempty"`
			Set []string `json:"set,omitempty"`
		}{p, run, sets}, &played)
	}
	switch {
	case len(args) > 1:
		err = a.withUpload(ctx, c, args[1], sets, true, func(p posted) error { return play(p, args[0], nil) })
	case namesConfig(args[0]):
		err = a.withUpload(ctx, c, args[0], sets, true, func(p posted) error { return play(p, "", nil) })
	default:
		err = play(posted{}, args[0], sets)
	}
	return played.ID, err
}
