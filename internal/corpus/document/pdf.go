package document

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klippa-app/go-pdfium/requests"
	"github.com/klippa-app/go-pdfium/webassembly"
	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"hone/internal/textfile"
)

// pdfText evens out line ends and ligatures, and joins the words that PDFium marks as hyphenated.
var pdfText = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\x02", "", "\ufffe", "", "\x00", "",
	"ﬀ", "ff", "ﬁ", "fi", "ﬂ", "fl", "ﬃ", "ffi", "ﬄ", "ffl")

const (
	maxPDFBytes  = 256 << 20
	maxWASMPages = 1 << 14 // 1 GiB
)

var errLongPDF = fmt.Errorf("the PDF holds more text than the limit of %d MiB; split it", textfile.MaxBytes>>20)

func (r *Reader) readPDF(ctx context.Context, path string) ([]Section, error) {
	raw, err := textfile.ReadRaw(path, maxPDFBytes)
	if err != nil {
		return nil, err
	}
	pages, marks, err := r.pages(ctx, raw)
	switch {
	case errors.Is(err, errLongPDF):
		return nil, fmt.Errorf("%s: %w", path, err)
	case err != nil:
		return nil, fmt.Errorf("%s: the PDF is damaged or needs a password (%w); save it again without one, or remove it", path, err)
	case !slices.ContainsFunc(pages, func(page string) bool { return strings.TrimSpace(page) != "" }):
		return nil, fmt.Errorf("%s: the PDF has no text, and may be a scan; run OCR on it, or remove it", path)
	}
	for i, page := range pages {
		if strings.TrimSpace(page) == "" {
			r.Textless = append(r.Textless, fmt.Sprintf("page %d of %s", i+1, filepath.Base(path)))
		}
	}
	return pdfSections(pages, marks), nil
}

// pages returns the text of each page, and the outline if all of it can be read.
func (r *Reader) pages(ctx context.Context, raw []byte) (pages []string, _ []bookmark, err error) {
	if r.pool == nil {
		// PDFium runs as WebAssembly, and sees no files.
		runtime := wazero.NewRuntimeConfig().WithCoreFeatures(api.CoreFeaturesV2 | experimental.CoreFeaturesExceptionHandling).WithMemoryLimitPages(maxWASMPages)
		r.pool, err = webassembly.Init(webassembly.Config{MaxTotal: 1, FSConfig: wazero.NewFSConfig(), RuntimeConfig: runtime, Stdout: io.Discard, Stderr: io.Discard})
		if err != nil {
			return nil, nil, err
		}
	}
	pdfium, err := r.pool.GetInstanceWithContext(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, pdfium.Close()) }()
	opened, err := pdfium.OpenDocument(&requests.OpenDocument{File: &raw})
	if err != nil {
		return nil, nil, err
	}
	count, err := pdfium.FPDF_GetPageCount(&requests.FPDF_GetPageCount{Document: opened.Document})
	if err != nil {
		return nil, nil, err
	}
	size := 0
	for i := 0; i < count.PageCount && ctx.Err() == nil; i++ {
		page, err := pdfium.GetPageText(&requests.GetPageText{Page: requests.Page{ByIndex: &requests.PageByIndex{Document: opened.Document, Index: i}}})
		if err != nil {
			return nil, nil, fmt.Errorf("page %d: %w", i+1, err)
		}
		if size += len(page.Text); size > textfile.MaxBytes {
			return nil, nil, errLongPDF
		}
		pages = append(pages, pdfText.Replace(page.Text))
	}
	if outline := (bookmarkReader{pdfium: pdfium, document: opened.Document}); outline.walk(nil, 1) {
		return pages, outline.found, nil
	}
	return pages, nil, nil
}

// Close releases what reading PDFs took.
func (r *Reader) Close() {
	if r.pool != nil {
		_ = r.pool.Close() // it holds only memory
	}
}
