package imagefield

import "go.yaml.in/yaml/v3"

// maxLabels bounds the work for a mapping that many aliases lead to.
const maxLabels = 64

// Owner is the Kubernetes object that a field is in.
type Owner struct {
	// Namespace is empty if the object names none.
	Namespace string
	// PodLabels are those that its pods will have. It is nil if they are unknown, as for a custom kind.
	PodLabels map[string]string
}

// ownerAt returns the object that a mapping is, or else the one that it is in.
func (f *finder) ownerAt(mapping *yaml.Node, kind string, outer *Owner) *Owner {
	metadata := f.field(mapping, "metadata")
	if kind == "" || metadata == nil || f.field(mapping, "items") != nil {
		return outer
	}
	owner := &Owner{Namespace: f.text(metadata, "namespace")}
	if outer != nil { // a custom object's template, to which an operator may add anything
		if owner.Namespace == "" {
			owner.Namespace = outer.Namespace
		}
		return owner
	}
	switch f.text(mapping, "apiVersion") + " " + kind {
	case "v1 Pod":
		owner.PodLabels = f.labelsOf(mapping)
	case "apps/v1 Deployment", "apps/v1 StatefulSet", "apps/v1 DaemonSet", "apps/v1 ReplicaSet", "batch/v1 Job", "v1 ReplicationController":
		owner.PodLabels = f.labelsOf(f.field(mapping, "spec", "template"))
	case "batch/v1 CronJob":
		owner.PodLabels = f.labelsOf(f.field(mapping, "spec", "jobTemplate", "spec", "template"))
	}
	return owner
}

// labelsOf returns nil unless a pod's labels are few, and plainly written.
func (f *finder) labelsOf(pod *yaml.Node) map[string]string {
	labels := map[string]string{}
	written := f.field(pod, "metadata", "labels")
	if written == nil {
		return labels
	}
	if written.Kind != yaml.MappingNode || len(written.Content) > 2*maxLabels {
		return nil
	}
	for i := 0; i+1 < len(written.Content); i += 2 {
		key, value := resolve(written.Content[i]), resolve(written.Content[i+1])
		if value.ShortTag() != "!!str" {
			return nil
		}
		labels[key.Value] = value.Value
	}
	return labels
}

// Accounts returns the ServiceAccounts with pull secrets that a document is or lists. Their fields have no Name.
func Accounts(root *yaml.Node) (accounts []Field) {
	f := finder{lookup: lookup{}}
	objects := []*yaml.Node{root}
	if items := f.field(root, "items"); items != nil {
		objects = items.Content
	} else if root.Kind == yaml.SequenceNode {
		objects = root.Content
	}
	for _, object := range objects {
		if f.text(object, "kind") != "ServiceAccount" {
			continue
		}
		if secrets := f.pullSecrets(object); len(secrets) > 0 {
			metadata := f.field(object, "metadata")
			accounts = append(accounts, Field{
				Image: Image{PullSecrets: secrets, ServiceAccount: f.text(metadata, "name")},
				Line:  object.Line, Owner: &Owner{Namespace: f.text(metadata, "namespace")},
			})
		}
	}
	return accounts
}
