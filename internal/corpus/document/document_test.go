package document

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hone/internal/testkit/fixture"
)

func cut(t *testing.T, r *Reader, name, content string, size int) (texts []string, err error) {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	sections, err := r.Read(t.Context(), path)
	for _, s := range sections {
		texts = append(texts, s.Cut(size)...)
	}
	return texts, err
}

func TestChunksFollowTheStructure(t *testing.T) {
	for _, c := range []struct {
		name, content string
		want          []string
	}{
		{"a.md", "---\ntitle: \"Shop\"\nlayout: page\n---\nWelcome.\n## Bikes\n### Road\nFast.\n\n```sh\n# no heading\n\nride\n```\n\n- one\n- two\n\n***\n\nRepairs\n-------\n> Slow.\n\n[a]: b.html\n\n## To do\n", []string{
			"Shop\n\nWelcome.",
			"Shop > Bikes > Road\n\nFast.\n\n```sh\n# no heading\n\nride\n```\n\n- one\n- two",
			"Shop > Repairs\n\n> Slow.\n\n[a]: b.html",
			"Shop > To do",
		}},
		{"a.MD", "\ufeff# A\r\n\r\n    code\r\n# B\r\nText.", []string{"A\n\n    code", "B\n\nText."}},
		{"a.txt", strings.Repeat("a", 60) + "\n \n" + "One. " + strings.Repeat("b", 60) + "\n\nEnd.\n", []string{
			strings.Repeat("a", 60), "One. " + strings.Repeat("b", 60) + "\n\nEnd.",
		}},
		{"a.txt", "The first sentence is wrapped\nover two lines, as in old files. The second one is\nwrapped too, and is too long to join it.", []string{
			"The first sentence is wrapped\nover two lines, as in old files.", "The second one is\nwrapped too, and is too long to join it.",
		}},
		{"a.html", `<title>Site</title><style>p{}</style><nav>Home</nav><h1>Shop<a>¶</a></h1><p>Fish &amp; <b>ch</b>ips<br>daily<p hidden>No` +
			`<h2>Sizes</h2><ul><li><p>S</p><li>M</ul><table><tr><th>a<th>b<tr><td>1<td><p>2</table><pre>x  y</pre><script>no()</script>`, []string{
			"Shop\n\nFish & chips\ndaily", "Shop > Sizes\n\n- S\n- M\n\n| a | b\n| 1 | 2\n\nx  y",
		}},
		{"a.htm", "<meta charset=iso-8859-2><title>Site</title><p>\xb3\xf3d\xbc", []string{"Site\n\nłódź"}},
	} {
		got, err := cut(t, new(Reader), c.name, c.content, 100)
		require.NoError(t, err)
		assert.Equal(t, c.want, got)
	}
}

func TestCuttingLosesNothingAndKeepsTheLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"word", " ", " ", ". ", "\n", "\n\n", "\n- ", "自行车。", "```\n", "\n> ", "\n    x", "\n[a]: b\n", "<div>", strings.Repeat("é", 150)}
	squeeze := func(s string) string { return strings.Join(strings.Fields(s), "") }
	for range 300 {
		text := "Start"
		for range random.IntN(100) {
			text += pieces[random.IntN(len(pieces))]
		}
		var joined string
		for _, section := range markdownSections([]byte(strings.ReplaceAll(text, "\n- ", "\n- x"))) {
			for _, chunk := range section.Cut(100) {
				require.LessOrEqual(t, utf8.RuneCountInString(chunk), 100)
				joined += chunk
			}
		}
		require.Equal(t, squeeze(strings.ReplaceAll(text, "\n- ", "\n- x")), squeeze(joined))
	}
}

// pdf writes a file with one page for each stream of drawing operators.
func pdf(pages ...string) string { return outlinedPDF(nil, pages...) }

// outlinedPDF adds objects after the pages, of which the first is the outline. The pages are objects 4, 6 and so on.
func outlinedPDF(outline []string, pages ...string) string {
	objects, kids := []string{"<</Type/Catalog/Pages 2 0 R>>", "", "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"}, ""
	for _, page := range pages {
		kids += fmt.Sprintf("%d 0 R ", len(objects)+1)
		objects = append(objects, fmt.Sprintf("<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Resources<</Font<</F 3 0 R>>>>/Contents %d 0 R>>", len(objects)+2),
			fmt.Sprintf("<</Length %d>>\nstream\n%s\nendstream", len(page), page))
	}
	objects[1] = fmt.Sprintf("<</Type/Pages/Kids[%s]/Count %d>>", kids, len(pages))
	if outline != nil {
		objects[0] = fmt.Sprintf("<</Type/Catalog/Pages 2 0 R/Outlines %d 0 R>>", len(objects)+1)
		objects = append(objects, outline...)
	}
	file, index := "%PDF-1.4\n", fmt.Sprintf("xref\n0 %d\n0000000000 65535 f \n", len(objects)+1)
	for i, object := range objects {
		index += fmt.Sprintf("%010d 00000 n \n", len(file))
		file += fmt.Sprintf("%d 0 obj\n%s\nendobj\n", i+1, object)
	}
	return fmt.Sprintf("%s%strailer<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF", file, index, len(objects)+1, len(file))
}

func TestPDF(t *testing.T) {
	fixture.Slow(t) // PDFium is compiled on first use
	var r Reader
	defer r.Close()
	got, err := cut(t, &r, "a.pdf", pdf("BT /F 12 Tf 50 700 Td [(Hel)20(mets)-400(fit)] TJ 0 -14 Td (well.) Tj ET", "", "BT /F 12 Tf 50 700 Td (Page three.) Tj ET"), 100)
	require.NoError(t, err)
	assert.Equal(t, []string{"Helmets fit\nwell.", "Page three."}, got)
	assert.Equal(t, []string{"page 2 of a.pdf"}, r.Textless)

	page := func(lines ...string) string {
		return "BT /F 12 Tf 50 700 Td (" + strings.Join(lines, ") Tj 0 -14 Td (") + ") Tj ET"
	}
	for last, want := range map[string][]string{
		"": {"Preface.", "1 BIKES\n\nWe sell bikes.", "1 BIKES > 1.1 Road\n\nFast\n\nand light.", "Repairs\n\nOn Mondays."},
		// An outline that runs in a circle is not used.
		"/Next 11 0 R": {"Preface.\n1 BIKES\nWe sell bikes.\n1.1 Road\nFast", "and light.", "On Mondays."},
	} {
		got, err = cut(t, &r, "a.pdf", outlinedPDF([]string{
			"<</Type/Outlines/First 11 0 R>>",
			"<</Title(Bikes)/Dest[4 0 R/Fit]/First 12 0 R/Next 13 0 R>>",
			"<</Title(Road)/A<</S/GoTo/D[4 0 R/Fit]>>>>",
			"<</Title(Repairs)/Dest[8 0 R/Fit]" + last + ">>",
		}, page("Preface.", "1 BIKES", "We sell bikes.", "1.1 Road", "Fast"), page("and light."), page("On Mondays.")), 100)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	_, err = cut(t, &r, "scan.pdf", pdf("0 0 9 9 re f"), 100)
	assert.ErrorContains(t, err, "scan.pdf: the PDF has no text")
	_, err = cut(t, &r, "bad.pdf", "%PDF-1.4\nnothing", 100)
	assert.ErrorContains(t, err, "bad.pdf: the PDF is damaged")
}

func TestOnlyCostlyMarkdownIsCutAsPlainText(t *testing.T) {
	for body, structured := range map[string]bool{
		strings.Repeat("- ", 500) + "a" + strings.Repeat("\n", 10_000): false,
		strings.Repeat(strings.Repeat(">", 1000)+"\n\n", 5000):         false,
		strings.Repeat("1.5 ", 1000):                                   true,
		strings.Repeat("- a\n  1. b\n\n", 1000):                        true,
	} {
		got, err := cut(t, new(Reader), "a.md", "# Title\n\n"+body, 1e7)
		require.NoError(t, err)
		assert.Equal(t, structured, strings.HasPrefix(got[0], "Title"), "%.20s", body)
	}
}

func TestDeepNestingIsBounded(t *testing.T) {
	_, err := cut(t, new(Reader), "a.html", strings.Repeat("<div>", 100_000), 100)
	assert.ErrorContains(t, err, "a.html: html: open stack of elements exceeds 512")
	for _, mark := range []string{">", "- ", "[", "*a ", "[a]("} {
		text := strings.Repeat(mark, 100_000) + "end"
		got, err := cut(t, new(Reader), "a.md", text, 1e6)
		require.NoError(t, err)
		assert.True(t, len(got) == 1 && got[0] == text, mark)
	}
}
