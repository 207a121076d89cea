package imagelist

import (
	"encoding/json"
	"io"
	"iter"
	"strings"
)

const (
	// maxMarks bounds what is parsed at once, since the parser takes up to 500 bytes for each mark. It is more than an
	// object of a megabyte has, whatever its data.
	maxMarks = 550_000
	// partMarks is about how much of a long list is parsed at once.
	partMarks = 20_000
)

// countMarks counts the characters that can begin a value or a comment in YAML. There are at most two nodes for each.
func countMarks(text string) (marks int) {
	for _, mark := range []string{",", ":", "?", "[", "{", "#", "- ", "-\t", "-\n", "-\u0085", "-\u2028", "-\u2029"} {
		marks += strings.Count(text, mark)
	}
	return marks
}

// part is YAML that can be parsed alone, and its place in its document.
type part struct {
	text        string
	linesBefore int
}

// parts returns a document whole, unless it is a list that is too large for that. Then it returns a few items at a time,
// and last the document without them.
func parts(document string) iter.Seq[part] {
	return func(yield func(part) bool) {
		var items list
		if countMarks(document) > maxMarks {
			items = findList(document)
		}
		if len(items.cuts) < 2 {
			yield(part{text: document})
			return
		}
		head, tail := document[:items.cuts[0]], document[items.cuts[len(items.cuts)-1]:]
		linesOfHead := strings.Count(head, "\n")
		lines := linesOfHead
		for i, end := range items.cuts[1:] {
			text := document[items.cuts[i]:end]
			next := part{text, lines}
			if items.flow {
				next.text = "[" + strings.TrimPrefix(text, ",") + "]"
			}
			if !yield(next) {
				return
			}
			lines += strings.Count(text, "\n")
		}
		yield(part{text: head + strings.Repeat("\n", lines-linesOfHead) + tail})
	}
}

// list is where a sequence can be cut between its items. The first and the last cut enclose them all.
type list struct {
	cuts []int
	// flow is true if the items are between brackets. A cut then comes before a comma.
	flow bool
	// marks counts from the last cut up to the offset counted.
	marks, counted int
}

// mayCut cuts at an offset if the part before it is large enough.
func (l *list) mayCut(document string, at int) {
	l.marks += countMarks(document[l.counted:at])
	l.counted = at
	if len(l.cuts) == 0 || l.marks >= partMarks {
		l.cuts = append(l.cuts, at)
		l.marks = 0
	}
}

// findList finds the items of a Kubernetes list, or of a document that is a sequence, as kubectl, jq and yq print them.
func findList(document string) list {
	for _, find := range []func(string) list{findJSONList, findKYAMLList, findBlockList} {
		if items := find(document); len(items.cuts) > 1 {
			return items
		}
	}
	return list{}
}

func findJSONList(document string) list {
	// JSON may be a document in a stream of YAML. The spaces keep the offsets.
	body, marked := strings.CutPrefix(document, "---")
	indent := ""
	if marked {
		indent = "   "
	}
	decoder := json.NewDecoder(io.MultiReader(strings.NewReader(indent), strings.NewReader(body)))
	token, _ := decoder.Token() // an error leaves no token, and so no list
	if token == json.Delim('{') {
		for token, _ = decoder.Token(); token != "items"; token, _ = decoder.Token() {
			if _, isKey := token.(string); !isKey || !skipValue(decoder) {
				return list{}
			}
		}
		token, _ = decoder.Token()
	}
	if token != json.Delim('[') {
		return list{}
	}
	items := list{flow: true}
	items.mayCut(document, int(decoder.InputOffset()))
	for decoder.More() {
		items.mayCut(document, int(decoder.InputOffset()))
		if !skipValue(decoder) {
			return list{}
		}
	}
	items.cuts = append(items.cuts, int(decoder.InputOffset()))
	return items
}

func findKYAMLList(document string) list {
	items, at := list{flow: true}, 0
	for line := range strings.Lines(document) {
		switch started := len(items.cuts) > 0; {
		case !started && line == "  items: [{\n":
			items.mayCut(document, at+len("  items: ["))
		case started && line == "  }, {\n":
			items.mayCut(document, at+len("  }"))
		case started && strings.HasPrefix(line, "  }]"):
			items.cuts = append(items.cuts, at+len("  }"))
			return items
		}
		at += len(line)
	}
	return list{}
}

func findBlockList(document string) (items list) {
	// mayStart is true at the top of the document, and after the key "items".
	mayStart, indent, at := true, 0, 0
	for line := range strings.Lines(document) {
		content := strings.TrimLeft(line, " ")
		depth := len(line) - len(content)
		isItem := strings.HasPrefix(content, "- ") || content == "-\n"
		switch content = strings.TrimSpace(content); {
		case content == "" || content[0] == '#' || at == 0 && documentStart.MatchString(line):
		case len(items.cuts) == 0 && (!mayStart || !isItem):
			mayStart = depth == 0 && content == "items:"
		case len(items.cuts) == 0 || depth == indent && isItem:
			indent = depth
			items.mayCut(document, at)
		case depth <= indent:
			items.cuts = append(items.cuts, at)
			return items
		}
		at += len(line)
	}
	items.cuts = append(items.cuts, at)
	return items
}
