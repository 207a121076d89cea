package imagelist

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/joho/godotenv"
)

// variable matches $NAME, ${NAME}, and ${NAME:-text} with any of the operators -, + and ?. Of nested ones it matches
// the innermost.
var variable = regexp.MustCompile(`\$(\w+)|\$\{(\w+)(?:(:?)([-+?])([^${}]*))?\}`)

const (
	maxNesting = 4
	// maxExpanded is more than the length of any valid image.
	maxExpanded = 2048
)

// interpolate fills in the variables of a Compose file's images, from the environment and then from the .env file in
// its directory, if it has one. A variable without a value stays, so that the image is reported.
func interpolate(entries []Entry, directory string) []Entry {
	hasVariable := func(entry Entry) bool { return entry.inCompose && strings.Contains(entry.Image, "$") }
	if !slices.ContainsFunc(entries, hasVariable) {
		return entries
	}
	defaults, err := readDotEnv(directory)
	for i := range entries {
		entry := &entries[i]
		if hasVariable(*entry) && err != nil {
			entry.Err = err
		}
		for depth := 0; depth < maxNesting && hasVariable(*entry) && len(entry.Image) < maxExpanded; depth++ {
			entry.Image = variable.ReplaceAllStringFunc(entry.Image, func(text string) string { return expand(text, defaults) })
		}
	}
	return entries
}

func expand(text string, defaults map[string]string) string {
	match := variable.FindStringSubmatch(text)
	name, emptyIsUnset, operator, operand := match[1]+match[2], match[3] != "", match[4], match[5]
	value, set := os.LookupEnv(name)
	if !set {
		value, set = defaults[name]
	}
	switch set = set && (value != "" || !emptyIsUnset); {
	case operator == "+" && set, operator == "-" && !set:
		return operand
	case operator == "+":
		return ""
	case set && len(value) < maxExpanded:
		return value
	}
	return text
}

func readDotEnv(directory string) (map[string]string, error) {
	if directory == "" {
		return nil, nil
	}
	path := filepath.Join(directory, ".env")
	if !isRegular(path) { // a Python environment often has this name
		return nil, nil
	}
	text, err := readTextFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the .env file beside it: %w", err)
	}
	values, err := godotenv.Unmarshal(text)
	if err != nil { // the parser's message quotes the file, which may hold secrets
		return nil, errors.New("the .env file beside it is not made of NAME=VALUE lines")
	}
	return values, nil
}
