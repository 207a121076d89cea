package compat

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/imagevault/imagevault/test/release"
)

// schema is the part of JSON Schema that the CRDs and the chart's values share.
type schema struct {
	Type                 typeNames
	Format, Pattern      string
	Default              any
	Enum                 []any
	Required             []string
	Properties           map[string]*schema
	Items                *schema
	AdditionalProperties otherProperties

	Minimum, MinLength, MinItems, MinProperties *float64
	Maximum, MaxLength, MaxItems, MaxProperties *float64
}

// typeNames is written as one name or as a list.
type typeNames []string

func (n *typeNames) UnmarshalJSON(text []byte) error {
	if text[0] != '[' {
		text = fmt.Appendf(nil, "[%s]", text)
	}
	return json.Unmarshal(text, (*[]string)(n))
}

// otherProperties is written as a schema or as a boolean.
type otherProperties struct {
	refused bool
	schema  *schema
}

func (o *otherProperties) UnmarshalJSON(text []byte) error {
	if text[0] == '{' {
		return json.Unmarshal(text, &o.schema)
	}
	o.refused = string(text) == "false"
	return nil
}

// schemaBreaks names the fields that are gone, and those that no longer take all that they took.
func schemaBreaks(path string, before, after *schema) (breaks []string) {
	if before == nil {
		return nil
	} else if after == nil {
		return []string{path + " is gone"}
	}
	for _, change := range slices.Concat(narrowed(before, after), tightened(before, after)) {
		breaks = append(breaks, path+" "+change)
	}
	// The default of a status is only what shows until the manager writes one.
	if before.Default != nil && !strings.Contains(path, ".status") && len(release.Lost(before.Default, after.Default)) > 0 {
		breaks = append(breaks, fmt.Sprintf("%s had the default %v, and now has %v", path, before.Default, after.Default))
	}
	for _, name := range sortedKeys(before.Properties) {
		breaks = append(breaks, schemaBreaks(path+"."+name, before.Properties[name], after.Properties[name])...)
	}
	return slices.Concat(breaks,
		schemaBreaks(path+"[]", before.Items, after.Items),
		schemaBreaks(path+".*", before.AdditionalProperties.schema, after.AdditionalProperties.schema))
}

func narrowed(before, after *schema) (changes []string) {
	if !allowsAll(before.Type, after.Type) {
		changes = append(changes, fmt.Sprintf("had the type %v, and now has %v", before.Type, after.Type))
	}
	if !allowsAll(before.Enum, after.Enum) {
		changes = append(changes, fmt.Sprintf("took the values %v, and now takes %v", before.Enum, after.Enum))
	}
	if after.Format != "" && after.Format != before.Format {
		changes = append(changes, "now has the format "+after.Format)
	}
	// Whether a changed pattern takes more or less cannot be told here.
	if after.Pattern != "" && before.Pattern == "" {
		changes = append(changes, "now has a pattern")
	}
	if after.AdditionalProperties.refused && !before.AdditionalProperties.refused {
		changes = append(changes, "now refuses other fields")
	}
	for _, name := range missing(after.Required, before.Required) {
		changes = append(changes, "now requires "+name)
	}
	return changes
}

// allowsAll compares lists of which an empty one allows anything.
func allowsAll[T any](before, after []T) bool {
	return len(after) == 0 || len(before) > 0 && len(missing(before, after)) == 0
}

// missing returns the items of wanted that are not in present.
func missing[T any](wanted, present []T) []T {
	return slices.DeleteFunc(slices.Clone(wanted), func(item T) bool {
		return slices.ContainsFunc(present, func(other T) bool { return reflect.DeepEqual(item, other) })
	})
}

func tightened(before, after *schema) (changes []string) {
	for _, bound := range []struct {
		name          string
		before, after *float64
	}{
		{"minimum", before.Minimum, after.Minimum},
		{"minLength", before.MinLength, after.MinLength},
		{"minItems", before.MinItems, after.MinItems},
		{"minProperties", before.MinProperties, after.MinProperties},
		{"maximum", before.Maximum, after.Maximum},
		{"maxLength", before.MaxLength, after.MaxLength},
		{"maxItems", before.MaxItems, after.MaxItems},
		{"maxProperties", before.MaxProperties, after.MaxProperties},
	} {
		if bound.after == nil {
			continue
		}
		lower := strings.HasPrefix(bound.name, "min")
		if bound.before == nil || lower && *bound.after > *bound.before || !lower && *bound.after < *bound.before {
			changes = append(changes, fmt.Sprintf("now has the tighter %s %v", bound.name, *bound.after))
		}
	}
	return changes
}

func TestBrokenSchemasAreNoticed(t *testing.T) {
	for _, c := range []struct{ before, after, says string }{
		{`{properties: {a: {}}}`, `{properties: {a: {}, b: {required: [c]}}}`, ""},
		{`{enum: [A], maxLength: 1, minimum: 1, required: [a]}`, `{enum: [A, B], maxLength: 2, minimum: 0}`, ""},
		{`{type: string}`, `{type: [string, integer]}`, ""},
		{`{items: {properties: {a: {}}}}`, `{items: {properties: {b: {}}}}`, "spec[].a is gone"},
		{`{additionalProperties: {type: string}}`, `{additionalProperties: {type: integer}}`, "spec.* had the type [string]"},
		{`{type: [string, integer]}`, `{type: string}`, "had the type"},
		{`{enum: [A, B]}`, `{enum: [A]}`, "took the values [A B]"},
		{`{}`, `{enum: [A]}`, "now takes [A]"},
		{`{required: [a]}`, `{required: [a, b]}`, "now requires b"},
		{`{format: int64}`, `{format: int32}`, "format int32"},
		{`{}`, `{pattern: a}`, "pattern"},
		{`{}`, `{additionalProperties: false}`, "refuses other fields"},
		{`{default: Retain}`, `{default: Delete}`, "had the default Retain"},
		{`{maxItems: 2}`, `{maxItems: 1}`, "tighter maxItems"},
		{`{minimum: 0}`, `{minimum: 1}`, "tighter minimum"},
		{`{}`, `{maxLength: 9}`, "tighter maxLength"},
	} {
		assertSays(t, c.says, schemaBreaks("spec", decode[*schema](t, []byte(c.before)), decode[*schema](t, []byte(c.after))), c.after)
	}
}
