// Package report writes the state of a cluster's backups as one HTML page, which loads nothing else.
package report

import (
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/imagevault/imagevault/internal/coverage"
	"github.com/imagevault/imagevault/internal/store"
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

// Write writes the page.
func Write(out io.Writer, r Report) error {
	var text strings.Builder
	if err := page(r).Render(&text); err != nil {
		return err
	}
	_, err := io.WriteString(out, strings.Map(visible, text.String())+"\n")
	return err
}

// visible replaces control and format characters, with which one name could reorder the text or pass for another.
func visible(r rune) rune {
	if unicode.IsGraphic(r) || r == '\n' || r == '\t' {
		return r
	}
	return unicode.ReplacementChar
}

func number(n int) string { return humanize.Comma(int64(n)) }

func plural(n int, noun string) string { return number(n) + " " + english.PluralWord(n, noun, "") }

func formatSize(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

func moment(t time.Time) string { return t.UTC().Format("2 Jan 2006, 15:04 UTC") }

// fold splits a list of which only the head is shown.
func fold[T any](items []T, most int) (head, rest []T) {
	if len(items) <= most+1 { // one more takes no more room than the line that would hide it
		return items, nil
	}
	return items[:most:most], items[most:]
}
