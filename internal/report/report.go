// Package report writes the state of a cluster's backups as one HTML page, which loads nothing else.
package report

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/imagevault/imagevault/internal/coverage"
	"github.com/imagevault/imagevault/internal/store"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

// Report is what the page shows.
type Report struct {
	*coverage.Details
	// Cluster is the name under which the reader knows the cluster, and Version is imagevault's.
	Cluster, Version string
	// Complete is the verdict of `status`.
	Complete bool
	// Usage is nil unless a store itself was read.
	Usage *store.Usage
}

// page is the template's data.
type page struct {
	Report
	Policy string
	Style  template.CSS
	Script template.JS

	Verdict                verdict
	Dates                  []date
	StoreRows              []storeRow
	Total                  group
	Registries, Namespaces []*group
	Sizes                  []size
	Rows                   []row
}

// Write writes the page.
func Write(out io.Writer, r Report) error {
	layout, err := template.New("page").Funcs(template.FuncMap{
		"number": number, "plural": plural, "bytes": formatSize, "moment": moment, "join": strings.Join,
	}).Parse(markup)
	if err != nil {
		return err
	}
	p := page{
		Report: r, Style: template.CSS(style), Script: template.JS(script),
		Policy: fmt.Sprintf("default-src 'none'; style-src '%s'; script-src '%s'; base-uri 'none'; form-action 'none'", hash(style), hash(script)),
		Dates:  datesOf(r.Details), StoreRows: storeRowsOf(r.Details), Rows: rowsOf(r.Images),
	}
	p.Total, p.Registries, p.Namespaces = groupsOf(r.Images)
	p.Sizes = sizesOf(p.Namespaces)
	p.Verdict = verdictOf(r, p.Total.Tally)
	var text strings.Builder
	if err := layout.Execute(&text, p); err != nil {
		return err
	}
	_, err = io.WriteString(out, strings.Map(visible, text.String()))
	return err
}

// visible replaces control and format characters, with which one name could reorder the text or pass for another.
func visible(r rune) rune {
	if unicode.IsGraphic(r) || r == '\n' || r == '\t' {
		return r
	}
	return unicode.ReplacementChar
}

// hash names an inline style or script in a Content-Security-Policy.
func hash(content string) string {
	sum := sha256.Sum256([]byte(content))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}

func number(n int) string { return humanize.Comma(int64(n)) }

func plural(n int, noun string) string { return number(n) + " " + english.PluralWord(n, noun, "") }

func formatSize(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func moment(t time.Time) string { return t.UTC().Format("2 Jan 2006, 15:04 UTC") }

// folded is a list of which the page shows only the head until the reader asks for the rest.
type folded[T any] struct{ Head, Rest []T }

func fold[T any](items []T, most int) folded[T] {
	if len(items) <= most+1 { // one more takes no more room than the line that would hide it
		return folded[T]{Head: items}
	}
	return folded[T]{items[:most], items[most:]}
}

// maxBars is how many bars a chart shows at first.
const maxBars = 8

// RegistryBars, NamespaceBars and SizeBars are for the template, which cannot call a generic function.
func (p page) RegistryBars() folded[*group]  { return fold(p.Registries, maxBars) }
func (p page) NamespaceBars() folded[*group] { return fold(p.Namespaces, maxBars) }
func (p page) SizeBars() folded[size]        { return fold(p.Sizes, maxBars) }
