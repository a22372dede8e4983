package policyfile

import (
	"cmp"
	"errors"
	"net/url"
	"path"
	"strings"

	"github.com/countersign/countersign/worker/policy"
)

// compileInventory reads neither file, because a policy is also compiled on machines that do not have them.
func (c *compiler) compileInventory(i *Inventory) *policy.Machines {
	endpoint := policy.InventoryEndpoint{
		URL:       c.compileSensitiveValue("url", i.URL, parseInventoryURL),
		CAFile:    c.compileSensitiveValue("caFile", i.CAFile, parseAbsolutePath),
		TokenFile: c.compileSensitiveValue("tokenFile", i.TokenFile, parseAbsolutePath),
	}
	return &policy.Machines{
		Inventory: endpoint, FromInventory: true, Except: c.compilePatterns(i.Except, false), Rejoin: i.Rejoin,
		BootstrapWindow: cmp.Or(c.compileDuration(i.BootstrapWindow), defaultBootstrapWindow),
	}
}

// compileSensitiveValue is like parseOptionalValue, but its error has key instead of the value, which may contain a
// credential.
func (c *compiler) compileSensitiveValue(key string, t Text, parse func(string) (string, error)) string {
	if t.Value == "" {
		return ""
	}
	value, err := parse(t.Value)
	if err != nil {
		c.addError(t.Line, "invalid "+key+": "+err.Error())
	}
	return value
}

func parseInventoryURL(text string) (string, error) {
	switch parsed, err := url.Parse(text); {
	case strings.ContainsAny(text, "{}?# "):
		return "", errors.New("expected no placeholder, query, fragment or space: the node's name is appended to the " +
			"path")
	case err != nil || parsed.Scheme != "https" || parsed.Hostname() == "":
		return "", errors.New("expected an https URL such as https://inventory.example/nodes")
	case parsed.User != nil:
		return "", errors.New("expected no user or password: use tokenFile")
	default:
		return strings.TrimRight(parsed.String(), "/"), nil
	}
}

func parseAbsolutePath(text string) (string, error) {
	if !path.IsAbs(text) {
		return "", errors.New("expected the absolute path of a file")
	}
	return text, nil
}
