package imagelist

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	documentStart = regexp.MustCompile(`(?m)^---([ \t]|$)`)
	// JSON allows escaped slashes and UTF-16 surrogate pairs, which the YAML parser refuses.
	slashes   = strings.NewReplacer(`\\`, `\\`, `\/`, `/`)
	surrogate = regexp.MustCompile(`\\u[dD][89a-fA-F][0-9a-fA-F]{2}`)
	errorLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
)

func readObjects(text string) (entries []Entry) {
	linesBefore := 0
	for _, document := range split(text) {
		lines := strings.Count(document, "\n")
		for _, entry := range readDocument(surrogate.ReplaceAllLiteralString(slashes.Replace(document), `\uFFFD`)) {
			entry.Line = linesBefore + min(entry.Line, lines+1)
			entries = append(entries, entry)
		}
		linesBefore += lines
	}
	return entries
}

// split cuts the text into documents before any is parsed, so that a syntax error in one does not hide the others.
func split(text string) (documents []string) {
	from := 0
	for _, start := range documentStart.FindAllStringIndex(text, -1) {
		documents = append(documents, splitJSON(text[from:start[0]])...)
		from = start[0]
	}
	return append(documents, splitJSON(text[from:])...)
}

// splitJSON separates concatenated JSON values, as jq prints them. The last element is whatever text remains.
func splitJSON(text string) (values []string) {
	decoder := json.NewDecoder(strings.NewReader(text))
	from := 0
	for {
		var value json.RawMessage
		if decoder.Decode(&value) != nil || value[0] != '{' && value[0] != '[' {
			return append(values, text[from:])
		}
		end := int(decoder.InputOffset())
		values = append(values, text[from:end])
		from = end
	}
}

func readDocument(text string) []Entry {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	f := finder{fields: map[fieldKey]*yaml.Node{}, seen: map[fieldKey]bool{}}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return f.entries
		} else if err != nil {
			return append(f.entries, syntaxError(err))
		}
		for _, root := range document.Content {
			f.object(root)
		}
	}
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
