package coverage

import (
	"errors"
	"path"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/paging"
	"github.com/imagevault/imagevault/internal/workload"
)

// templateSurvey adds up what refers to images without being a pod.
type templateSurvey struct {
	cluster   *inventory.Inventory
	templates []namedTemplate
	unread    []Unread
	// pause and builtInPause are the names of pause images.
	pause, builtInPause sets.Set[string]
}

type namedTemplate struct {
	*inventory.Template
	// workload is Kind/name, "nodes" or "additionalImages".
	workload string
}

func (t namedTemplate) name() string { return path.Join(t.Namespace, t.workload) }

// templateUsers are the namespaces and the workloads that want an image.
type templateUsers struct{ namespaces, workloads sets.Set[string] }

func newTemplateSurvey(cluster *inventory.Inventory) *templateSurvey {
	return &templateSurvey{cluster: cluster, unread: []Unread{}, pause: sets.New[string](), builtInPause: sets.New[string]()}
}

// add counts nothing yet, because that depends on all the pods.
func (t *templateSurvey) add(w workload.Workload) {
	if w.Past {
		return
	}
	template := namedTemplate{t.cluster.SummariseTemplate(w), w.String()}
	if w.Origin == workload.OriginNode {
		template.workload = "nodes" // which may be thousands
	}
	t.templates = append(t.templates, template)
	if w.Err != nil {
		t.addUnread(template.name(), w.Err)
	}
	if w.BuiltInPause != "" {
		t.builtInPause.Insert(w.BuiltInPause)
	}
	for _, image := range template.Images {
		if w.Origin != workload.OriginTemplate && workload.IsPause(image.Ref) {
			t.pause.Insert(image.Name)
		}
	}
}

func (t *templateSurvey) addUnread(name string, err error) {
	t.unread = append(t.unread, Unread{Name: name, Forbidden: apierrors.IsForbidden(err) || errors.Is(err, paging.ErrNoDiscovery), Message: err.Error()})
}

// pauseImages returns nil if the nodes could not be read.
func (t *templateSurvey) pauseImages() *PauseImages {
	if slices.ContainsFunc(t.unread, func(each Unread) bool { return each.Name == workload.NodeKind().Resource }) {
		return nil
	}
	return &PauseImages{Known: sets.List(t.pause), BuiltIn: sets.List(t.builtInPause)}
}

// result leaves out the images that the pods' survey has counted, unless a template wants one in a further store.
func (t *templateSurvey) result(pods *survey) WithoutPods {
	total := backupStates{}
	users := map[missingImage]templateUsers{}
	for _, template := range t.templates {
		for _, image := range template.Images {
			name := nameOf(image.Image)
			state, missing := t.stateOf(pods, template.Template, image.Image)
			use := useKey{image: name, namespace: template.Namespace, workload: template.workload}
			if counted := pods.countedAs(name); counted != "" {
				missing = slices.DeleteFunc(missing, func(each missingImage) bool { return each.store == "" || pods.missing[each] != nil })
				if len(missing) == 0 {
					use.image = counted
					pods.uses.add(use, min(state, pods.total[counted]), "")
					continue
				}
			}
			pods.uses.add(use, state, "")
			total[name] = max(total[name], state)
			for _, each := range missing {
				if _, known := users[each]; !known {
					users[each] = templateUsers{sets.New[string](), sets.New[string]()}
				}
				users[each].namespaces.Insert(template.Namespace)
				users[each].workloads.Insert(template.name())
			}
		}
	}
	result := WithoutPods{Total: total.tally(), Gaps: []Gap{}, Unread: t.unread}
	for missing, of := range users {
		gap := pods.explain(missing, sets.List(of.namespaces))
		gap.Namespaces = sets.List(of.namespaces.Delete(""))
		gap.Workloads = sets.List(of.workloads)
		if gap.Reason == reasonNotSelected {
			gap.Cause = "No ImagePolicy captures this image for these workloads."
			gap.Cure = "Create an ImagePolicy, widen the selectors, includes or excludes of one, or set its captureTemplates."
		}
		result.Gaps = append(result.Gaps, gap)
	}
	sortGaps(result.Gaps)
	return result
}

func (t *templateSurvey) stateOf(pods *survey, template *inventory.Template, image *inventory.Image) (backupState, []missingImage) {
	stores := t.cluster.StoresForTemplate(template, image.Ref)
	if image.Err != nil && len(stores) == 0 {
		return stateNotSelected, []missingImage{{image: image.Written}}
	}
	return pods.stateOf(inventory.ContainerImage{Image: image}, stores)
}
