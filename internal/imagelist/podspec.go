package imagelist

import (
	"errors"

	"go.yaml.in/yaml/v3"
)

// finder collects images from pod specs. It recognises them by their shape, so it also finds those in custom
// resources.
type finder struct {
	entries []Entry
	// fields and seen make sure that each node is examined once, however many YAML aliases lead to it.
	fields map[fieldKey]*yaml.Node
	seen   map[fieldKey]bool
}

type fieldKey struct {
	node *yaml.Node
	name string
}

func (f *finder) object(root *yaml.Node) {
	isText := func(node *yaml.Node) bool {
		return node.Kind == yaml.ScalarNode && node.Value != "" && node.Tag != "!!null"
	}
	if isText(root) || root.Kind == yaml.SequenceNode && len(root.Content) > 0 && isText(root.Content[0]) {
		f.entries = append(f.entries, Entry{Line: root.Line, Err: errors.New("this is no Kubernetes object: give a plain list a file of its own")})
	}
	f.walk(root)
}

func (f *finder) walk(node *yaml.Node) {
	for i, child := range node.Content {
		if node.Kind != yaml.MappingNode || i%2 == 0 {
			f.walk(child)
			continue
		}
		switch key := node.Content[i-1].Value; key {
		case "containers", "initContainers", "ephemeralContainers":
			for _, container := range f.items(child, key) {
				f.add(f.field(container, "image"))
			}
		case "volumes":
			for _, volume := range f.items(child, key) {
				f.add(f.field(f.field(volume, "image"), "reference"))
			}
		case "status":
			continue
		}
		f.walk(child)
	}
}

func (f *finder) items(list *yaml.Node, key string) []*yaml.Node {
	if list = resolve(list); list.Kind != yaml.SequenceNode || f.seen[fieldKey{list, key}] {
		return nil
	}
	f.seen[fieldKey{list, key}] = true
	return list.Content
}

// add records an image node. A missing image is no error: a patch or an operator may leave it for something else
// to fill in.
func (f *finder) add(image *yaml.Node) {
	switch {
	case image == nil:
	case image.Kind != yaml.ScalarNode:
		f.entries = append(f.entries, Entry{Line: image.Line, Err: errors.New("the image is not text: if this is a template, render it first")})
	case image.Tag == "!!null":
		f.entries = append(f.entries, Entry{Line: image.Line, Err: errors.New("the image is empty")})
	default:
		f.entries = append(f.entries, Entry{Line: image.Line, Image: image.Value})
	}
}

// field returns nil if neither the mapping nor one that it merges has the key.
func (f *finder) field(mapping *yaml.Node, name string) *yaml.Node {
	if mapping = resolve(mapping); mapping == nil || mapping.Kind != yaml.MappingNode {
		return nil
	}
	key := fieldKey{mapping, name}
	if value, known := f.fields[key]; known {
		return value
	}
	f.fields[key] = nil // a mapping may merge itself
	var merged []*yaml.Node
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		switch value := resolve(mapping.Content[i+1]); {
		case mapping.Content[i].Value == name:
			f.fields[key] = value
		case mapping.Content[i].Value != "<<":
		case value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		default:
			merged = append(merged, value)
		}
	}
	for i := 0; i < len(merged) && f.fields[key] == nil; i++ {
		f.fields[key] = f.field(merged[i], name)
	}
	return f.fields[key]
}

func resolve(node *yaml.Node) *yaml.Node {
	if node != nil && node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}
