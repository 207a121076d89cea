package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/release"
)

type crd struct {
	Metadata struct{ Name string }
	Spec     struct {
		Scope string
		Names struct {
			Kind, Singular         string
			ShortNames, Categories []string
		}
		Versions []struct {
			Name                     string
			Served                   bool
			Subresources             map[string]any
			SelectableFields         []struct{ JSONPath string }
			AdditionalPrinterColumns []struct {
				Name, Type, JSONPath string
				Priority             int
			}
			Schema struct{ OpenAPIV3Schema *schema }
		}
	}
}

func TestKindsAndFieldsRemain(t *testing.T) {
	t.Parallel()
	before, after := crdsOf(t, release.Last(t)), crdsOf(t, checkout(t))
	for name, old := range before {
		require.NotEmpty(t, old.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties, name)
		if assert.Contains(t, sortedKeys(after), name) {
			assert.Empty(t, crdBreaks(old, after[name]), name)
		}
	}
}

func crdsOf(t *testing.T, tree release.Tree) map[string]crd {
	crds := map[string]crd{}
	for _, path := range filesLike(t, tree.Chart(), "crds", "*.yaml") {
		definition := decodeFile[crd](t, path)
		crds[definition.Metadata.Name] = definition
	}
	return crds
}

func crdBreaks(before, after crd) (breaks []string) {
	for _, offer := range missing(before.offers(), after.offers()) {
		breaks = append(breaks, offer+" is gone")
	}
	for _, old := range before.Spec.Versions {
		for _, current := range after.Spec.Versions {
			if current.Name == old.Name {
				breaks = append(breaks, schemaBreaks(old.Name, old.Schema.OpenAPIV3Schema, current.Schema.OpenAPIV3Schema)...)
			}
		}
	}
	return breaks
}

// offers lists what a client can rely on, apart from the fields.
func (c crd) offers() []string {
	names := c.Spec.Names
	offers := []string{"the scope " + c.Spec.Scope, "the kind " + names.Kind}
	for _, name := range slices.Concat([]string{names.Singular}, names.ShortNames, names.Categories) {
		offers = append(offers, "the name "+name)
	}
	for _, version := range c.Spec.Versions {
		if version.Served {
			offers = append(offers, "the version "+version.Name)
		}
		for _, name := range sortedKeys(version.Subresources) {
			offers = append(offers, fmt.Sprintf("the subresource %s of %s", name, version.Name))
		}
		for _, field := range version.SelectableFields {
			offers = append(offers, fmt.Sprintf("the selectable field %s of %s", field.JSONPath, version.Name))
		}
		for _, column := range version.AdditionalPrinterColumns {
			offers = append(offers, fmt.Sprintf("the column %v of %s", column, version.Name))
		}
	}
	return offers
}

func TestBrokenKindsAreNoticed(t *testing.T) {
	const released = `
spec:
  scope: Cluster
  names: {kind: Image, categories: [vault]}
  versions:
    - name: v1
      served: true
      subresources: {status: {}}
      selectableFields: [{jsonPath: .spec.store}]
      additionalPrinterColumns: [{name: Phase, jsonPath: .status.phase}]
      schema: {openAPIV3Schema: {properties: {keep: {}}}}`
	for _, c := range []struct{ from, to, says string }{
		{"[{name: Phase", "[{name: Size}, {name: Phase", ""},
		{"Cluster", "Namespaced", "the scope Cluster"},
		{"[vault]", "[]", "the name vault"},
		{"served: true", "served: false", "the version v1"},
		{"{status: {}}", "{}", "the subresource status"},
		{".spec.store", ".spec.image", "the selectable field .spec.store"},
		{".status.phase", ".status.state", "the column {Phase"},
		{"keep", "retain", "v1.keep is gone"},
	} {
		doctored := strings.Replace(released, c.from, c.to, 1)
		assertSays(t, c.says, crdBreaks(decode[crd](t, []byte(released)), decode[crd](t, []byte(doctored))), c.to)
	}
}
