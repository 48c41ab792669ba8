package api

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/dustin/go-humanize"

	"hone/internal/archive"
	"hone/internal/atomicfile"
	"hone/internal/usage"
)

const uploadsPath = "/v1/uploads"

func (s *server) uploadRoutes() {
	op := operation(http.MethodPost, uploadsPath, "upload", "Upload one file, or a folder as tar or tar.gz")
	op.DefaultStatus = http.StatusCreated
	route(s, op, s.upload)
	// It is described only now, because huma would read a body that it knows of into memory.
	s.api.OpenAPI().Paths[op.Path].Post.RequestBody = &huma.RequestBody{Required: true, Content: map[string]*huma.MediaType{
		"application/octet-stream": {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}},
	}}
	read(s, uploadsPath, "list-uploads", "List the uploads", s.listUploads)
	route(s, operation(http.MethodDelete, "/v1/uploads/{id}", "delete-upload", "Delete an upload; runs keep their own copies"), s.deleteUpload)
}

type upload struct {
	ID      string    `json:"id"`
	Path    string    `json:"path" doc:"Where it is on the server, for a config to name"`
	Created time.Time `json:"created"`
}

type uploadRequest struct {
	Name string `query:"name" maxLength:"200" doc:"The name of the one file that the body is. Without it the body is an archive."`
	body io.Reader
}

func (r *uploadRequest) Resolve(ctx huma.Context) []error {
	request, _ := humago.Unwrap(ctx)
	r.body = request.Body
	return nil
}

func (s *server) uploadsDir() string { return filepath.Join(s.home, "uploads") }

func (s *server) upload(_ context.Context, r *uploadRequest) (*reply[upload], error) {
	if r.Name != "" && !plainName(r.Name) {
		return nil, usage.Errorf("name must be a file's name without a folder, such as train.jsonl")
	}
	if err := os.MkdirAll(s.uploadsDir(), 0o700); err != nil {
		return nil, err
	}
	id, limit := strings.ToLower(rand.Text()[:12]), s.options.MaxUpload
	dir, body := filepath.Join(s.uploadsDir(), id), http.MaxBytesReader(nil, io.NopCloser(r.body), limit)
	err := atomicfile.WriteDir(dir, func(dir string) error {
		if r.Name == "" {
			return archive.Unpack(body, dir, limit)
		}
		return atomicfile.Write(filepath.Join(dir, r.Name), func(w io.Writer) error {
			_, err := io.Copy(w, body)
			return err
		})
	})
	if errors.Is(err, archive.ErrTooLarge) || errors.As(err, new(*http.MaxBytesError)) {
		return nil, huma.NewError(http.StatusRequestEntityTooLarge, s.uploadTooLarge())
	} else if isStall(err) {
		return nil, huma.NewError(http.StatusRequestTimeout, stalled)
	}
	return respond(upload{id, filepath.Join(dir, r.Name), time.Now().UTC()}, err)
}

func (s *server) uploadTooLarge() string {
	return "the upload is over the server's --max-upload of " + humanize.IBytes(uint64(s.options.MaxUpload))
}

func plainName(name string) bool {
	return name != "" && !strings.HasPrefix(name, ".") && !strings.ContainsAny(name, "/\\\x00")
}

func (s *server) findUpload(id string) (string, error) {
	dir := filepath.Join(s.uploadsDir(), id)
	if _, err := os.Stat(dir); err != nil || !plainName(id) {
		return "", huma.Error404NotFound("there is no upload with that id")
	}
	return dir, nil
}

func (s *server) listUploads(*struct{}) (*reply[[]upload], error) {
	entries, err := os.ReadDir(s.uploadsDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	all := []upload{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && plainName(entry.Name()) {
			all = append(all, upload{entry.Name(), filepath.Join(s.uploadsDir(), entry.Name()), info.ModTime().UTC()})
		}
	}
	return respond(all, nil)
}

type idPath struct {
	ID string `path:"id"`
}

func (s *server) deleteUpload(_ context.Context, p *idPath) (*struct{}, error) {
	dir, err := s.findUpload(p.ID)
	if err != nil {
		return nil, err
	}
	return nil, os.RemoveAll(dir)
}
