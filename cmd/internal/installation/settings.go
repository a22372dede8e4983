package installation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/countersign/countersign/deploy"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/evidence/kubelet"
	"github.com/countersign/countersign/worker/policy"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

// ErrPolicyUnknown means that there may be an installed policy that the user cannot read.
var ErrPolicyUnknown = errors.New("the policy is unknown")

// Installation has the settings that a command needs to evaluate CSRs as the installed service does.
type Installation struct {
	Location
	client *kube.Client
	given  bool
	Pods   []corev1.Pod // empty without the permission to list pods
}

// Find reads the installation, and returns an empty one if there is none.
func Find(ctx context.Context, client *kube.Client, namespace Namespace) (*Installation, error) {
	location, err := LocateInstallation(ctx, client, namespace)
	if err != nil {
		return nil, err
	}
	pods, err := ListPods(ctx, client, location.Namespace)
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	return &Installation{Location: location, client: client, given: namespace.Given, Pods: pods}, nil
}

// UsesAccount reports whether a pod runs as account or, if no pod is visible, whether the account is bound to approve.
func (i *Installation) UsesAccount(account string) bool {
	if len(i.Pods) == 0 {
		return slices.Contains(i.Accounts, kube.FormatServiceAccountUser(i.Namespace, account))
	}
	return slices.ContainsFunc(i.Pods, func(p corev1.Pod) bool { return p.Spec.ServiceAccountName == account })
}

// getFlag returns the value of a flag in the chart's pods, or "".
func (i *Installation) getFlag(name string) (value string) {
	for _, pod := range i.Pods {
		for _, arg := range pod.Spec.Containers[0].Args {
			if text, found := strings.CutPrefix(arg, "--"+name+"="); found {
				value = text
			}
		}
	}
	return value
}

// GetClusterName returns the service's --cluster-name, or "".
func (i *Installation) GetClusterName() string { return i.getFlag("cluster-name") }

// CompleteKubeletOptions fills the unset fields of own with the installed service's values.
func (i *Installation) CompleteKubeletOptions(own kubelet.Options) kubelet.Options {
	if own.Port == 0 {
		own.Port, _ = strconv.Atoi(i.getFlag("kubelet-port"))
	}
	if own.CAFile == "" && own.CAConfigMap == "" {
		own.CAConfigMap = i.getFlag("kubelet-ca-configmap")
	}
	return own
}

// LoadPolicy returns the installed policy and a description of its source.
func (i *Installation) LoadPolicy(ctx context.Context) (p *policy.Policy, source string, err error) {
	source = "ConfigMap " + i.Namespace + "/" + deploy.PolicyConfigMap
	installed, err := i.client.ConfigMaps(i.Namespace).Get(ctx, deploy.PolicyConfigMap, metav1.GetOptions{})
	var cause string
	switch {
	case err == nil:
		p, err = policyfile.Parse(source, []byte(installed.Data["policy.yaml"]))
		return p, source, err
	case apierrors.IsForbidden(err):
		cause = "no permission to read " + source
	case !apierrors.IsNotFound(err):
		return nil, "", i.client.WrapError(err)
	case i.getFlag("policy") != "":
		cause = "the pods have a policy, and there is no " + source
	case len(i.Pods) > 0:
		return policy.NewDefault(), "the installation in namespace " + i.Namespace + " has none", nil
	default:
		cause = i.findOtherNamespace(ctx)
	}
	if cause != "" {
		return nil, "", fmt.Errorf("%s, so %w", cause, ErrPolicyUnknown)
	}
	return policy.NewDefault(), "there is no " + source, nil
}

// findOtherNamespace returns a reason why the policy may be in another namespace, or returns "".
func (i *Installation) findOtherNamespace(ctx context.Context) string {
	switch {
	case len(i.Bound) > 0 && !slices.Contains(i.Bound, i.Namespace):
		return "the installation is in namespace " + i.Bound[0] + " and not in " + i.Namespace
	case i.given:
		return ""
	case i.Forbidden:
		return "namespace " + i.Namespace + " has no installation and the user may not search other namespaces"
	}
	named := metav1.ListOptions{FieldSelector: "metadata.name=" + deploy.PolicyConfigMap}
	if others, err := i.client.ConfigMaps("").List(ctx, named); err == nil && len(others.Items) > 0 {
		return "namespace " + others.Items[0].Namespace + " has a ConfigMap " + deploy.PolicyConfigMap +
			" but no installation"
	}
	return ""
}
