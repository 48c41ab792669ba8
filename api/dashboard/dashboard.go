// Package dashboard holds the files that the server gives a browser.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
)

//go:embed static
var files embed.FS

// Handler serves the files. They hold no data, so they need no token.
func Handler() http.Handler {
	static, _ := fs.Sub(files, "static") // the name is valid
	return http.FileServerFS(static)
}
