package imagelist

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/imagevault/imagevault/internal/imagefield"
)

var (
	documentStart = regexp.MustCompile(`(?m)^---([ \t]|$)`)
	// JSON allows escaped slashes and UTF-16 surrogate pairs, which the YAML parser refuses.
	slashes   = strings.NewReplacer(`\\`, `\\`, `\/`, `/`)
	surrogate = regexp.MustCompile(`\\u[dD][89a-fA-F][0-9a-fA-F]{2}`)
	errorLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
)

var errNoObject = errors.New("this is not a Kubernetes object: give a plain list a file of its own")

// readObjects returns the images in YAML or JSON documents. It gives each guess once, at its first place.
func readObjects(text string) (entries []Entry, _ error) {
	linesBefore, documents := 0, 0
	guessed := map[string]bool{}
	for document := range split(text) {
		for part := range parts(document) {
			lines := strings.Count(part.text, "\n")
			for _, entry := range readDocument(part.text) {
				if entry.Guess && entry.Err == nil {
					if guessed[entry.Image] {
						continue
					}
					guessed[entry.Image] = true
				}
				entry.Line = linesBefore + part.linesBefore + min(entry.Line, lines+1)
				entries = append(entries, entry)
			}
			if documents++; documents > maxEntries || len(entries) > maxEntries {
				return nil, errTooMany
			}
		}
		linesBefore += strings.Count(document, "\n")
	}
	return entries, nil
}

// split cuts the text into documents before any is parsed, so that a syntax error in one does not hide the others.
func split(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		from, at := 0, 0
		for line := range strings.Lines(text) {
			if strings.HasPrefix(line, "---") && documentStart.MatchString(line) {
				if !splitJSON(text[from:at], yield) {
					return
				}
				from = at
			}
			at += len(line)
		}
		splitJSON(text[from:], yield)
	}
}

// splitJSON separates concatenated JSON values, as jq prints them. The last element is whatever text remains.
func splitJSON(text string, yield func(string) bool) bool {
	decoder := json.NewDecoder(strings.NewReader(text))
	for from := 0; ; {
		if rest := strings.TrimLeft(text[from:], jsonSpace); rest == "" || rest[0] != '{' && rest[0] != '[' || !skipValue(decoder) {
			return yield(text[from:])
		}
		end := int(decoder.InputOffset())
		if !yield(text[from:end]) {
			return false
		}
		from = end
	}
}

const jsonSpace = " \t\n"

func skipValue(decoder *json.Decoder) bool { return decoder.Decode(&imagefield.Skipped{}) == nil }

func readDocument(text string) []Entry {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	if countMarks(text) > maxMarks {
		return []Entry{{Line: 1, Err: fmt.Errorf("skipped a document with over %d keys and values: split it", maxMarks)}}
	}
	text = surrogate.ReplaceAllLiteralString(slashes.Replace(text), `\uFFFD`)
	var entries []Entry
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return entries
		} else if err != nil {
			return append(entries, syntaxError(err))
		}
		for _, root := range document.Content {
			entries = append(entries, entriesOf(root)...)
		}
	}
}

func entriesOf(root *yaml.Node) (entries []Entry) {
	isText := func(node *yaml.Node) bool {
		return node.Kind == yaml.ScalarNode && node.Value != "" && node.Tag != "!!null"
	}
	if isText(root) || root.Kind == yaml.SequenceNode && len(root.Content) > 0 && isText(root.Content[0]) {
		entries = append(entries, Entry{Line: root.Line, Err: errNoObject})
	}
	compose := imagefield.IsCompose(root)
	for _, field := range imagefield.InYAML(root) {
		entries = append(entries, Entry{
			Line: field.Line, Image: field.Name, Guess: field.Guess, Err: field.Err, inContainer: field.InContainer, inCompose: compose,
			PullSecrets: field.PullSecrets, ServiceAccount: field.ServiceAccount, Owner: field.Owner,
		})
	}
	for _, account := range imagefield.Accounts(root) {
		entries = append(entries, Entry{
			Line: account.Line, PullSecrets: account.PullSecrets, ServiceAccount: account.ServiceAccount, Owner: account.Owner, account: true,
		})
	}
	return entries
}

// syntaxError moves the line number from the parser's message into the Entry. It counts from the start of the
// document, so the caller must add the document's offset.
func syntaxError(err error) Entry {
	line := 1
	message := err.Error()
	if match := errorLine.FindStringSubmatch(message); match != nil {
		line, _ = strconv.Atoi(match[1]) // some errors have none
		message = message[len(match[0]):]
	}
	return Entry{Line: max(line, 1), Err: fmt.Errorf("skipped a document that is not valid YAML or JSON, here or below: %s", message)}
}
