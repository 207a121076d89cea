// Package imagelist finds the images in a file: Kubernetes YAML or JSON, or a plain list.
package imagelist

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxBytes bounds a file, since all of it is read into memory.
	maxBytes = 32 << 20
	// maxEntries bounds both the entries and the documents of a file. Each costs far more than its shortest text.
	maxEntries = 250_000
)

var errTooMany = fmt.Errorf("it has over %d images or documents: split it", maxEntries)

// Entry is an image as it is written, or else why a part of the file cannot be read.
type Entry struct {
	Line  int
	Image string
	Err   error
}

var (
	// normalizeLines also drops byte-order marks, which concatenated files have in the middle.
	normalizeLines = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\uFEFF", "")
	// objectStart tells YAML or JSON from a plain list. No image reference has a brace, or a space after a colon.
	// A bracket alone proves nothing, since it may open an IPv6 host.
	objectStart = regexp.MustCompile(`(?m)^[ \t-]*["']?(apiVersion|kind)["']?[ \t]*:[ \t]+[^\s#]|^[ \t\[]*\{[ \t]*("|$|apiVersion|kind)`)
)

// Read returns the images in a file, with an Entry.Err for each part that is unreadable. It returns an error only
// if none of the file can be used.
func Read(file io.Reader) ([]Entry, error) {
	data, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxBytes {
		return nil, fmt.Errorf("it is over the limit of %d MiB: split it", maxBytes>>20)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data); err != nil {
		return nil, err
	}
	switch text := normalizeLines.Replace(string(data)); {
	case strings.Contains(text, "\x00"):
		return nil, errors.New("it is not text in UTF-8, or in UTF-16 with a byte-order mark")
	case objectStart.MatchString(text):
		return readObjects(text)
	default:
		return readList(text)
	}
}

func readList(text string) (entries []Entry, _ error) {
	number := 0
	for line := range strings.Lines(text) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line != "" {
			entries = append(entries, Entry{Line: number, Image: line})
		}
		if len(entries) > maxEntries {
			return nil, errTooMany
		}
	}
	return entries, nil
}
