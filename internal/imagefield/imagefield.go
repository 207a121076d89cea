// Package imagefield finds the images in an object of any kind, whether it comes from a file or from the API server.
// It goes by the names and shapes of fields, so it needs no schema.
package imagefield

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/imagevault/imagevault/internal/imageref"
)

// Image is an image that an object names, with the nearest pull secrets and service account in the object.
type Image struct {
	// Name is the reference as it is written.
	Name string
	// PullSecrets may be shared with the object's other images, and must not be changed.
	PullSecrets []string
	// ServiceAccount is empty if the object names none.
	ServiceAccount string
}

// Field is a place in a YAML document that names an image, or seems to.
type Field struct {
	Image
	Line int
	// Guess is true for text that only looks like an image, such as an argument.
	Guess bool
	// InContainer is true for a field of a list of containers or volumes, which kustomize rewrites.
	InContainer bool
	// Err says why a container's image is unusable. Without one, its Name may still be an invalid reference.
	Err error
	// Owner is nil for a field that is in no Kubernetes object.
	Owner *Owner
}

// InYAML returns the fields below the root node of a document.
func InYAML(root *yaml.Node) []Field {
	f := finder{
		lookup: lookup{}, lists: map[nodeKey]bool{}, taken: map[*yaml.Node]bool{}, guessed: map[*yaml.Node][]Field{},
		defaults: map[*yaml.Node]map[string]string{},
	}
	if IsCompose(root) {
		f.services(f.field(root, "services"))
	}
	f.walk(root, scope{})
	for node, guesses := range f.guessed {
		if !f.taken[node] { // an alias may have put it into a container
			f.fields = append(f.fields, guesses...)
		}
	}
	slices.SortStableFunc(f.fields, byPlace)
	return f.fields
}

func byPlace(a, b Field) int {
	if a.Line != b.Line || !a.Guess && !b.Guess {
		return a.Line - b.Line
	}
	return strings.Compare(a.Name, b.Name)
}

// runtimeVariable matches what Tekton and Argo Workflows fill in for each run. Other placeholders are mistakes.
var runtimeVariable = regexp.MustCompile(`\$\(\w+[.\[]|\{\{\s*(=|(inputs|workflow|item|steps|tasks|args)\b)`)

type finder struct {
	lookup
	fields  []Field
	guessed map[*yaml.Node][]Field
	guesses int
	// lists and taken make sure that each node is examined once, however many aliases lead to it.
	lists map[nodeKey]bool
	taken map[*yaml.Node]bool
	// defaults has the values of each list of parameters that was needed.
	defaults map[*yaml.Node]map[string]string
}

// scope is what a node inherits from those above it.
type scope struct {
	// access has the inherited pull secrets and service account, and no Name.
	access     Image
	parameters parameters
	owner      *Owner
	// key is that of the nearest mapping's entry.
	key string
	// freeForm is true where users choose the keys, so that one called "image" proves nothing.
	freeForm bool
	// hinted is true below a key or a name that mentions images.
	hinted bool
}

func (f *finder) walk(node *yaml.Node, in scope) {
	switch node.Kind {
	case yaml.MappingNode:
		f.mapping(node, in)
	case yaml.ScalarNode:
		f.guessIn(node, in)
	case yaml.SequenceNode:
		item := in
		for _, child := range node.Content {
			f.walk(child, item)
			// A flag's value may be the next argument.
			item.hinted = in.hinted || strings.HasPrefix(child.Value, "-") && mentionsImage(child.Value)
		}
	}
}

func (f *finder) mapping(node *yaml.Node, in scope) {
	kind := f.text(node, "kind")
	if kind == "Secret" { // no part of one may be printed
		return
	}
	in.owner = f.ownerAt(node, kind, in.owner)
	in.access = f.accessAt(node, in.access)
	in.parameters = f.parametersAt(node, in.parameters)
	in.hinted = in.hinted || mentionsImage(f.text(node, "name"))
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, value := node.Content[i].Value, node.Content[i+1]
		if isIgnored(key) {
			continue
		}
		f.containers(key, value, in)
		if isImageKey(key) {
			f.imageField(node, key, resolve(value), in)
		}
		below := in
		below.key = key
		below.freeForm = in.freeForm || isFreeForm(key) || kind == "ConfigMap"
		below.hinted = in.hinted || mentionsImage(key)
		f.walk(value, below)
	}
}

// isIgnored is true for keys that never have an image to pull below them.
func isIgnored(key string) bool {
	switch key {
	case "status", "labels", "annotations", "managedFields", "matchLabels", "nodeSelector", "description":
		return true
	}
	return false
}

func isFreeForm(key string) bool {
	switch key {
	case "env", "environment", "params", "parameters", "arguments", "output", "openAPIV3Schema":
		return true
	}
	return false
}

func isImageKey(key string) bool {
	return key == "image" || key == "images" || key == "imageName" || strings.HasSuffix(key, "Image") || strings.HasSuffix(key, "_image")
}

func mentionsImage(text string) bool { return strings.Contains(strings.ToLower(text), "image") }

// containers takes the images of a key that holds containers or volumes. A missing image is no error: a patch or an
// operator may leave it for something else to fill in.
func (f *finder) containers(key string, value *yaml.Node, in scope) {
	switch key {
	case "containers", "initContainers", "ephemeralContainers":
		for _, container := range f.items(value, key) {
			f.require(f.field(container, "image"), in)
		}
	case "volumes":
		for _, volume := range f.items(value, key) {
			f.require(f.field(volume, "image", "reference"), in)
		}
	case "steps", "sidecars": // Tekton and Argo Workflows. Other kinds use these words too.
		for _, container := range f.items(value, key) {
			f.step(f.field(container, "image"), in)
		}
	case "container", "script", "stepTemplate":
		f.step(f.field(value, "image"), in)
	}
}

// imageField examines a key that is named like an image, wherever it is. Its value may also be a disk or a picture.
func (f *finder) imageField(parent *yaml.Node, key string, value *yaml.Node, in scope) {
	switch value.Kind {
	case yaml.MappingNode:
		f.takeValid(f.field(value, "reference"), in)
		f.imageInParts(value, f.field(value, "repository"), f.text(value, "registry"), in)
	case yaml.SequenceNode:
		for _, item := range f.items(value, "images") {
			if name := f.override(item).Complete(); name != "" {
				f.take(item, name, in)
			} else if isVersioned(item.Value) && !in.freeForm {
				f.take(item, item.Value, in)
			}
		}
	case yaml.ScalarNode:
		switch {
		case f.taken[value] || !isValid(value.Value) || isFileName(value.Value):
		case isVersioned(value.Value):
			if !in.freeForm {
				f.take(value, value.Value, in)
			}
		case f.version(parent) != "":
			f.imageInParts(parent, value, f.text(parent, "repository"), in)
		case in.key == "spec" && key == "image" && !in.freeForm:
			f.takeValid(value, in)
		case key == "image" && in.key != "rbd" && value.ShortTag() == "!!str":
			f.guess(value, value.Value, value.Line)
		}
	}
}

// imageInParts joins a name with the prefix and the version beside it, as charts and some operators do. Without a
// registry the result is a guess, since they may have a default of their own.
func (f *finder) imageInParts(parent, name *yaml.Node, prefix string, in scope) {
	version := f.version(parent)
	if name == nil || version == "" {
		return
	}
	joined := strings.TrimPrefix(prefix+"/", "/") + name.Value + version
	switch {
	case !isValid(joined):
	case hasRegistry(joined) && !in.freeForm:
		f.take(name, joined, in)
	default:
		f.guess(name, joined, name.Line)
	}
}

// version returns the end of a reference, such as ":1.2", from the fields of a mapping.
func (f *finder) version(mapping *yaml.Node) string {
	tag := f.text(mapping, "tag")
	if tag == "" {
		tag = f.text(mapping, "version")
	}
	return suffix(tag, f.text(mapping, "digest"))
}

func suffix(tag, digest string) (text string) {
	if tag != "" {
		text = ":" + tag
	}
	if digest != "" {
		text += "@" + digest
	}
	return text
}

// require takes a node that can only be an image, and reports it if it is not.
func (f *finder) require(image *yaml.Node, in scope) {
	switch {
	case image == nil || f.taken[image]:
	case runtimeVariable.MatchString(image.Value):
		f.takeWithDefaults(image, in)
	case image.Kind != yaml.ScalarNode:
		f.refuse(image, "the image is not text: if this is a template, render it first")
	case image.Tag == "!!null":
		f.refuse(image, "the image is empty")
	default:
		f.take(image, image.Value, in)
		f.fields[len(f.fields)-1].InContainer = true
	}
}

// step takes the image of what may be a container. Text that is not a reference is reported only if it has an
// unrendered placeholder.
func (f *finder) step(image *yaml.Node, in scope) {
	switch {
	case image == nil || !strings.ContainsAny(image.Value, "${"):
		f.takeValid(image, in)
	case runtimeVariable.MatchString(image.Value):
		f.takeWithDefaults(image, in)
	default:
		f.take(image, image.Value, in)
	}
}

func (f *finder) refuse(node *yaml.Node, why string) {
	f.taken[node] = true
	f.fields = append(f.fields, Field{Line: node.Line, Err: errors.New(why)})
}

func (f *finder) takeValid(image *yaml.Node, in scope) {
	if image != nil && image.ShortTag() == "!!str" && isValid(image.Value) && !isFileName(image.Value) {
		f.take(image, image.Value, in)
	}
}

func (f *finder) take(node *yaml.Node, name string, in scope) {
	if !f.taken[node] {
		f.taken[node] = true
		in.access.Name = name
		f.fields = append(f.fields, Field{Image: in.access, Line: node.Line, Owner: in.owner})
	}
}

// accessAt returns the pull secrets and the service account that a mapping names, or else those that it inherits.
func (f *finder) accessAt(mapping *yaml.Node, access Image) Image {
	// Tekton names them beside the steps, and not above them.
	run := f.field(mapping, "taskRunTemplate")
	for _, holder := range []*yaml.Node{run, f.field(run, "podTemplate"), f.field(mapping, "podTemplate"), mapping} {
		for _, key := range []string{"serviceAccount", "serviceAccountName"} {
			if name := f.text(holder, key); name != "" && !runtimeVariable.MatchString(name) {
				access.ServiceAccount = name
			}
		}
		if secrets := f.pullSecrets(holder); len(secrets) > 0 {
			access.PullSecrets = secrets
		}
	}
	return access
}

func (f *finder) pullSecrets(holder *yaml.Node) (names []string) {
	list := f.field(holder, "imagePullSecrets")
	if list == nil {
		return nil
	}
	for _, secret := range list.Content[:min(len(list.Content), maxPullSecrets)] {
		name := resolve(secret).Value
		if name == "" {
			name = f.text(secret, "name")
		}
		if name != "" && !runtimeVariable.MatchString(name) {
			names = append(names, name)
		}
	}
	return names
}

// maxPullSecrets bounds the work for a list that many aliases lead to.
const maxPullSecrets = 64

// items returns the items of a sequence, the first time that it is met under a key.
func (f *finder) items(list *yaml.Node, key string) []*yaml.Node {
	if list = resolve(list); list.Kind != yaml.SequenceNode || f.lists[nodeKey{list, key}] {
		return nil
	}
	f.lists[nodeKey{list, key}] = true
	return list.Content
}

func isValid(image string) bool {
	if image == "" {
		return false
	}
	_, err := imageref.Parse(image)
	return err == nil
}

// isVersioned is true for a valid reference that spells out a tag or a digest.
func isVersioned(image string) bool {
	return strings.Contains(image[strings.LastIndex(image, "/")+1:], ":") && isValid(image)
}

func hasRegistry(image string) bool {
	first, _, found := strings.Cut(image, "/")
	return found && (strings.ContainsAny(first, ".:") || first == "localhost")
}

var fileExtension = regexp.MustCompile(`^[^:]*\.(png|jpe?g|gif|svg|webp|ico|iso|img|qcow2|vmdk|ova|raw|tar|gz|ya?ml|json)$`)

func isFileName(text string) bool { return fileExtension.MatchString(text) }
