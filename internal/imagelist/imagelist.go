// Package imagelist finds the images in files and directories: Kubernetes YAML or JSON, kustomizations, Compose files
// and plain lists.
package imagelist

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/imagevault/imagevault/internal/imagefield"
	"github.com/imagevault/imagevault/internal/imageref"
)

const (
	// maxBytes bounds a file, since all of it is read into memory.
	maxBytes = 32 << 20
	// maxEntries bounds both the entries and the documents of a file. Each costs far more than its shortest text.
	maxEntries = 250_000
)

var errTooMany = fmt.Errorf("it has over %d images or documents: split it", maxEntries)

// ErrUnknownFormat is the error for a file that is text, but of no format that names images.
var ErrUnknownFormat = errors.New("it is not Kubernetes YAML or JSON, a kustomization, a Compose file or a list of images")

// Entry is an image as it is written, or else a warning, or why a part of a file cannot be read.
type Entry struct {
	// File is empty for what Read returns. Line is 0 for an entry about a whole file.
	File  string
	Line  int
	Image string
	// Guess is true for text that only looks like an image.
	Guess bool
	// Warning names something that may have images and is not read, such as a remote resource.
	Warning string
	Err     error
	// PullSecrets and ServiceAccount are those that are named nearest to the image, and Owner is its object, or nil.
	PullSecrets    []string
	ServiceAccount string
	Owner          *imagefield.Owner
	// Kustomized is true if a kustomization includes the image's file. Its namespace, labels and patches are not applied.
	Kustomized bool

	inContainer, inCompose, account bool
}

// IsAccount reports whether the entry has no image, and only says which pull secrets a service account has.
func (e Entry) IsAccount() bool { return e.account }

// Place is FILE:LINE, fit for a terminal.
func (e Entry) Place() string {
	place := e.File
	if quoted := strconv.Quote(place); quoted != `"`+strings.ReplaceAll(place, `\`, `\\`)+`"` {
		place = quoted
	}
	if e.Line > 0 {
		place += ":" + strconv.Itoa(e.Line)
	}
	return place
}

var (
	// normalizeLines also drops byte-order marks, which concatenated files have in the middle.
	normalizeLines = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\uFEFF", "")
	// objectStart tells YAML or JSON from a plain list. No image reference has a brace, or a space after a colon.
	// A bracket alone proves nothing, since it may open an IPv6 host.
	objectStart = regexp.MustCompile(`(?m)^[ \t-]*["']?(apiVersion|kind)["']?[ \t]*:[ \t]+[^\s#]|^[ \t\[]*\{[ \t]*("|$|apiVersion|kind)`)
	// otherYAML matches a key at the start of a line, as in Compose files, kustomizations and a chart's values.
	otherYAML = regexp.MustCompile(`(?m)^(- )?["']?[\w.-]+["']?[ \t]*:([ \t]|$)`)
	// knownYAML matches the keys of a Compose file or a kustomization, neither of which needs a kind.
	knownYAML = regexp.MustCompile(`(?m)^["']?(services|resources|bases|components|images)["']?[ \t]*:([ \t]|$)`)
)

// Read returns the images in a file, with an Entry.Err for each part that is unreadable. It returns an error only
// if none of the file can be used.
func Read(file io.Reader) ([]Entry, error) {
	text, err := readText(file)
	if err != nil {
		return nil, err
	}
	entries, err := parse(text)
	return interpolate(entries, ""), err
}

func readText(file io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxBytes {
		return "", fmt.Errorf("it is over the limit of %d MiB: split it", maxBytes>>20)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data); err != nil {
		return "", err
	}
	text := normalizeLines.Replace(string(data))
	if strings.Contains(text, "\x00") {
		return "", errors.New("it is not text in UTF-8, or in UTF-16 with a byte-order mark")
	}
	return text, nil
}

func parse(text string) ([]Entry, error) {
	if objectStart.MatchString(text) {
		return readObjects(text)
	}
	// A Compose file can pass for a list, since a line of a script may be a valid reference.
	notAList, known := checkList(text), knownYAML.MatchString(text)
	if known || notAList != nil && otherYAML.MatchString(text) {
		entries, err := readObjects(text)
		if err != nil || known && notAList != nil || slices.ContainsFunc(entries, func(e Entry) bool { return e.Image != "" }) {
			return entries, err
		}
	}
	if notAList != nil {
		return nil, notAList
	}
	return readList(text)
}

// checkList tells a list with some bad lines from other text, by its first lines. A lone word proves little, since
// "done" is a valid reference.
func checkList(text string) error {
	const sample, badForEachName = 1000, 10
	var firstBad error
	var good, names, bad int
	for number, line := range listLines(text) {
		if _, err := imageref.Parse(line); err != nil {
			if bad++; bad == 1 {
				firstBad = fmt.Errorf("%w (line %d: %.200s)", ErrUnknownFormat, number, err.Error())
			}
		} else if good++; strings.ContainsAny(line, ":/") {
			names++
		}
		if good+bad == sample {
			break
		}
	}
	if bad > good && bad > badForEachName*names && (bad > 1 || strings.Contains(text, ": ")) {
		return firstBad
	}
	return nil
}

// listLines yields the lines that are left without comments and white space, with their numbers.
func listLines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.Lines(text) {
			number++
			line, _, _ = strings.Cut(line, "#")
			if line = strings.TrimSpace(line); line != "" && !yield(number, line) {
				return
			}
		}
	}
}

func readList(text string) (entries []Entry, _ error) {
	for number, line := range listLines(text) {
		if entries = append(entries, Entry{Line: number, Image: line}); len(entries) > maxEntries {
			return nil, errTooMany
		}
	}
	return entries, nil
}
