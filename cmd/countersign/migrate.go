package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/cmd/internal/installation"
	"github.com/countersign/countersign/cmd/internal/policygen"
	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/worker/policy/policyfile"
)

// sourceCluster is the value of --from-kubelet-csr-approver when no file is given.
const sourceCluster = "cluster"

func translatePolicy(cmd *cobra.Command, g *globalOptions, source string) (string, error) {
	var settings []byte
	client, connectErr := kube.Connect(g.kube)
	err := connectErr
	if source != sourceCluster {
		settings, err = readInput(cmd, source)
	} else if connectErr == nil {
		settings, source, err = installation.FindOtherApprover(cmd.Context(), client)
	}
	if err != nil {
		return "", err
	}
	translation, err := policygen.TranslateSettings(settings)
	if err != nil {
		return "", fmt.Errorf("%s: %w", source, err)
	}
	cmd.PrintErrln("translated", events.QuoteUnprintable(source))
	for _, warning := range translation.Warnings {
		printWarning(cmd, errors.New(warning))
	}
	if connectErr == nil {
		if err := printHeldNodes(cmd, g, translation.Policy); err != nil {
			printWarning(cmd, fmt.Errorf("evaluate the translated policy against the cluster's Nodes: %w", err))
		}
	}
	return translation.Policy, nil
}

// printHeldNodes writes to stderr the current Nodes that the policy in text would hold.
func printHeldNodes(cmd *cobra.Command, g *globalOptions, text string) error {
	p, err := policyfile.Parse("translated policy", []byte(text))
	if err != nil {
		return err
	}
	record := new(recordFlags).newLazyRecord(cmd, g)
	defer record.Close()
	diagnoser, err := g.newDiagnoser(cmd, &policyFlags{file: noPolicy}, record)
	if err != nil {
		return err
	}
	defer diagnoser.Close()
	result := validationResult{Valid: true, Hash: p.Hash}
	if err = diagnoser.Evaluator.SetPolicy(cmd.Context(), p); err == nil {
		err = result.findHeldNodes(cmd.Context(), diagnoser)
	}
	if err == nil {
		result.printText(newTextWriter(cmd.ErrOrStderr()), true)
	}
	return err
}
