package imagefield

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"
)

const (
	// maxNodes bounds the memory for one object, at a few megabytes. Only the fields that isNeeded accepts count.
	maxNodes = 30_000
	// maxText is more than the length of any valid image or name.
	maxText = 1024
)

// ErrTooLarge is the error for an object with thousands of images.
var ErrTooLarge = fmt.Errorf("the object has over %d fields that may name images", maxNodes)

// InJSON returns the images of an object from the API server, in their order and with repeats. All are valid
// references: it leaves out placeholders, guesses and the object's status.
func InJSON(object []byte) ([]Image, error) {
	reader := jsonReader{Decoder: json.NewDecoder(bytes.NewReader(object))}
	reader.UseNumber()
	root, err := reader.value("", "")
	if root == nil {
		return nil, err
	}
	var images []Image
	for _, field := range InYAML(root) {
		if !field.Guess && isValid(field.Name) {
			images = append(images, field.Image)
		}
	}
	return images, nil
}

// InObject is InJSON for an object that is already decoded.
func InObject(object map[string]any) ([]Image, error) {
	data, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	return InJSON(data)
}

// jsonReader turns JSON into the nodes that the finder walks, without those that it has no use for.
type jsonReader struct {
	*json.Decoder
	nodes int
}

// value reads the value of a key, whose mapping is that of parentKey. It returns nil if nothing of it is needed.
func (r *jsonReader) value(parentKey, key string) (*yaml.Node, error) {
	token, err := r.Token()
	if err != nil {
		return nil, err
	}
	switch token := token.(type) {
	case json.Delim:
		return r.collection(token == '{', parentKey, key)
	case string:
		if len(token) <= maxText && isNeeded(parentKey, key) {
			return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: token}, nil
		}
	}
	return nil, nil
}

func (r *jsonReader) collection(isMapping bool, parentKey, key string) (*yaml.Node, error) {
	kind := yaml.SequenceNode
	if isMapping {
		kind = yaml.MappingNode
		parentKey = key
	}
	var content []*yaml.Node
	for r.More() {
		if isMapping {
			token, err := r.Token()
			if err != nil {
				return nil, err
			}
			key, _ = token.(string)
		}
		if isIgnored(key) {
			if err := r.Decode(&Skipped{}); err != nil {
				return nil, err
			}
			continue
		}
		child, err := r.value(parentKey, key)
		if err != nil {
			return nil, err
		}
		if child == nil {
			continue
		}
		if isMapping {
			content = append(content, &yaml.Node{Kind: yaml.ScalarNode, Value: key})
		}
		content = append(content, child)
		if r.nodes += 2; r.nodes > maxNodes {
			return nil, ErrTooLarge
		}
	}
	if _, err := r.Token(); err != nil || len(content) == 0 {
		return nil, err
	}
	return &yaml.Node{Kind: kind, Content: content}, nil
}

// isNeeded is true for the strings that the finder reads, apart from those in which it only guesses.
func isNeeded(parentKey, key string) bool {
	switch key {
	case "kind", "serviceAccount", "serviceAccountName", "imagePullSecrets", "repository", "tag", "version", "digest":
		return true
	case "name", "default", "value":
		if parentKey == "params" || parentKey == "parameters" {
			return true
		}
	}
	return isImageKey(key) || isImageKey(parentKey) || parentKey == "imagePullSecrets"
}

// Skipped is a JSON value that is checked, but not kept.
type Skipped struct{}

// UnmarshalJSON implements json.Unmarshaler.
func (*Skipped) UnmarshalJSON([]byte) error { return nil }
